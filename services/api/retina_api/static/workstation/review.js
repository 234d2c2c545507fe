// Entry of the grades, the preview of their outcome, and signing.

const GRADES_BY_KEY = { 0: "0", 1: "1", 2: "2", 3: "3", 4: "4", u: "ungradable" };
const FINDINGS_BY_KEY = { m: "maculopathy", o: "other_disease" };
let lastGradedFieldset = null;
let previewRequest = null;

const getReviewForm = () => document.querySelector("#review");
const listGradeFieldsets = () => [...document.querySelectorAll(".grades")];
const hasGrade = (fieldset) => Boolean(fieldset.querySelector("[type=radio]:checked"));

function getNextFieldset() {
  const fieldsets = listGradeFieldsets();
  return fieldsets[(fieldsets.indexOf(lastGradedFieldset) + 1) % fieldsets.length];
}

function readGrades() {
  const values = new FormData(getReviewForm());
  const gradings = listGradeFieldsets().map(({ dataset: { eye } }) => {
    const grade = values.get(`${eye}.grade`);
    const findings = Object.values(FINDINGS_BY_KEY).map((name) => [name, values.has(`${eye}.${name}`)]);
    return [eye, { grade: grade === "ungradable" ? grade : Number(grade), ...Object.fromEntries(findings) }];
  });
  return { version: Number(getVisitData().version), ...Object.fromEntries(gradings) };
}

function renderPreview(className, headline, text = "") {
  const element = Object.assign(document.querySelector("#preview"), { className, title: text });
  element.replaceChildren(createElement("strong", {}, headline), createElement("p", { className: "small" }, text));
}

// Resolves to the outcome once it is on screen, or to null if the grades give none.
function updatePreview() {
  const fieldsets = listGradeFieldsets();
  const ungradedFieldset = fieldsets.find((fieldset) => !hasGrade(fieldset));
  if (ungradedFieldset || !fieldsets.length) {
    if (ungradedFieldset) renderPreview("", `Grade the ${ungradedFieldset.dataset.eye} eye`, "Press 0 to 4, or U. The outcome appears here before you sign.");
    else renderPreview("", "No eye can be graded", "Correct an image below, or give an outcome in the report.");
    return (previewRequest = Promise.resolve(null));
  }
  renderPreview("", "Computing the outcome…");
  const request = requestApi("POST", `/grading/${getVisitData().id}/preview`, JSON.stringify(readGrades())).then(
    (preview) => {
      if (request !== previewRequest) return null;
      const noteHint = preview.requires_note ? ["This lowers a grader's referral, so it needs a note."] : [];
      renderPreview(preview.css_class, preview.headline, [...noteHint, ...preview.reasons].join(" "));
      prefetchNextVisit();
      return preview;
    },
    async (error) => {
      if (request === previewRequest) await handleReviewError(error);
      return null;
    },
  );
  return (previewRequest = request);
}

async function handleReviewError(error) {
  if (error.code !== "stale_version") return renderPreview("error", "Not signed", error.message);
  await refreshVisit("Not signed: this visit has changed since you opened it. Check it, then sign again.", "alert").catch(showError);
}

async function signReview() {
  const preview = await previewRequest;
  if (!preview) return updatePreview(); // the request failed, or the grades or the visit changed meanwhile
  const unviewedPanes = currentPanes.filter((pane) => pane.unviewedViews.length);
  if (unviewedPanes.length) {
    document.querySelector(".enlarged")?.classList.remove("enlarged");
    await Promise.all(unviewedPanes.map((pane) => pane.showView(pane.unviewedViews[0])));
    if (unviewedPanes.some((pane) => pane.unviewedViews.includes(pane.view))) {
      return showNotice("alert", "Not signed: an image that the grades cover could not be loaded. Sign again to retry.");
    }
    return showNotice("status", "The grades also cover these images. Check them, then sign.");
  }
  const { note, recall_date: recallDate } = getReviewForm().elements;
  if (preview.requires_note && !note.value.trim()) return note.focus();
  const { id, patientId } = getVisitData();
  const review = { ...readGrades(), note: note.value || null, recall_date: recallDate.value || null };
  try {
    await requestApi("POST", `/v1/visits/${id}/reviews`, JSON.stringify(review));
  } catch (error) {
    return error.code === "stale_version" ? handleReviewError(error) : showError(error);
  }
  deleteDraft(id);
  const failure = await openNextVisit().then(() => "", (error) => error.message);
  showNotice("status", "Signed ", createElement("a", { className: "id", href: `/grading/${id}` }, patientId), `: ${preview.headline}. ${failure}`);
}

// Returns whether `key` entered a grade or a finding.
function handleGradingKey(key) {
  if (key in GRADES_BY_KEY && listGradeFieldsets().length) {
    lastGradedFieldset = getNextFieldset();
    lastGradedFieldset.querySelector(`[value="${GRADES_BY_KEY[key]}"]`).click();
    updateNextEyeMarker();
  } else if (key in FINDINGS_BY_KEY && lastGradedFieldset) {
    lastGradedFieldset.querySelector(`[name$="${FINDINGS_BY_KEY[key]}"]`).click();
  } else {
    return false;
  }
  document.querySelector("#sign").focus({ preventScroll: true });
  return true;
}

function updateNextEyeMarker() {
  for (const fieldset of listGradeFieldsets()) fieldset.classList.toggle("next", fieldset === getNextFieldset());
}

function initializeReview() {
  const form = getReviewForm();
  if (!form) return;
  lastGradedFieldset = listGradeFieldsets().findLast(hasGrade) ?? null;
  for (const fieldset of listGradeFieldsets()) {
    fieldset.onchange = () => {
      lastGradedFieldset = fieldset;
      updateNextEyeMarker();
      updatePreview();
    };
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    runExclusively(signReview);
  };
  form.querySelector("#skip").onclick = () => runExclusively(skipVisit);
  updateNextEyeMarker();
  updatePreview();
}
