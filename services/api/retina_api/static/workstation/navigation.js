// Loading visits into the page without a reload, their reservations, corrections, and the keyboard.

const RENEWAL_INTERVAL_MS = 30_000;
const IDLE_TIMEOUT_MS = 15 * 60_000;
const ANALYSIS_POLL_INTERVAL_MS = 2_000;
const MAX_PREFETCH_AGE_MS = 30_000;
const skippedVisitIds = new Set();
let lastInputAt = Date.now();
let isBusy = false;
let prefetch = null;

const getVisitData = () => document.querySelector("#visit").dataset;

// Keys are ignored during `action`, so that none applies to a visit that is not yet on screen.
async function runExclusively(action) {
  if (isBusy) return;
  isBusy = document.querySelector("main").ariaBusy = true;
  try {
    await action();
  } catch (error) {
    showError(error);
  }
  isBusy = document.querySelector("main").ariaBusy = false;
}

function showNotice(role, ...content) {
  const notice = Object.assign(document.querySelector("#notice"), { role });
  notice.replaceChildren(...content);
  notice.scrollIntoView({ block: "nearest" });
}

function showError(error) {
  showNotice("alert", error.message);
}

// Resolves to null if there is no such visit. `visit` is null if the response is another page.
async function fetchVisit(url) {
  const response = await fetch(url).catch(() => {
    throw new Error("The service could not be reached. Reload the page to continue.");
  });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(`The service answered ${response.status}. Reload the page to continue.`);
  const html = await response.text();
  // The head is omitted, because the content security policy applies to parsed styles too.
  const visit = new DOMParser().parseFromString(html.slice(html.indexOf("<body")), "text/html").querySelector("#visit");
  return { visit, url: response.url };
}

// `draftId` is the visit whose draft continues in this one.
async function showVisit({ visit, url }, draftId) {
  prefetch = null;
  if (!visit) {
    location.assign(url); // the empty queue, the held images or the sign-in page
    return new Promise(() => {});
  }
  const isSameVisit = visit.dataset.id === getVisitData().id;
  closePanes();
  visit.querySelector("#toolbar").replaceWith(toolbar);
  if (isSameVisit) copyCorrectionInput(visit);
  document.querySelector("#visit").replaceWith(visit);
  if (!isSameVisit) {
    history.replaceState(null, "", url);
    scrollTo(0, 0);
  }
  if (getReviewForm()) {
    restoreDraft(getReviewForm(), draftId);
    saveDraft(getReviewForm());
  }
  await initializeVisit();
}

// Keeps what the user has typed for other images while one is corrected or analysed.
function copyCorrectionInput(visit) {
  for (const form of document.querySelectorAll(".correction")) {
    const newForm = visit.querySelector(`.correction[data-image-id="${form.dataset.imageId}"]`);
    if (!newForm) continue;
    for (const [name, value] of Object.entries(getFormValues(form))) newForm.elements[name].value = value ?? "";
  }
}

async function initializeVisit() {
  for (const form of document.querySelectorAll(".correction")) {
    form.onsubmit = (event) => {
      event.preventDefault();
      runExclusively(() => correctImage(form));
    };
  }
  initializeReview();
  await openPanes();
  renewReservation();
}

// Shows the current state of the visit with the user's input, and the events since it was loaded.
async function refreshVisit(message, role = "status", fallbackUrl = "/grading") {
  const knownTimestamps = new Set([...document.querySelectorAll("#events li")].map((item) => item.dataset.at));
  const { id } = getVisitData();
  const page = await fetchVisit(`/grading/${id}`);
  const exists = page !== null;
  await showVisit(page ?? (await fetchVisit(fallbackUrl)) ?? { url: "/grading" }, id);
  const newEvents = [...document.querySelectorAll("#events li")].filter((item) => exists && !knownTimestamps.has(item.dataset.at));
  const items = newEvents.reverse().map((item) => createElement("li", {}, item.querySelector(".note").textContent));
  const removal = exists ? "" : " The visit that it left had no other image and was removed. This is its new visit.";
  showNotice(role, createElement("strong", {}, message, removal), createElement("ul", {}, ...items));
}

// A mistyped id would create a patient, or select another one.
async function confirmPatient(patientId) {
  const patient = await requestApi("GET", `/v1/patients/${encodeURIComponent(patientId)}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (!patient) return confirm(`No patient has the id ${patientId}. Create that patient?`);
  const details = [patient.patient_id, patient.name, patient.birth_date && `born ${patient.birth_date}`, patient.sex];
  return confirm(`Move the image to the patient ${details.filter(Boolean).join(" · ")}?`);
}

async function correctImage(form) {
  const values = getFormValues(form);
  const { imageId } = form.dataset;
  form.querySelector(".error")?.remove();
  try {
    if (!Object.keys(values).length) throw new Error("Nothing was changed.");
    if ((await requestApi("GET", `/v1/images/${imageId}`)).patient_id !== getVisitData().patientId) {
      return await refreshVisit("Not saved: a colleague has moved this image.", "alert", `/grading/images/${imageId}`);
    }
    if (values.patient_id && !(await confirmPatient(values.patient_id))) return;
    const image = await requestApi("PATCH", `/v1/images/${imageId}`, JSON.stringify(values));
    form.reset();
    const message = values.patient_id ? `The image was moved to patient ${image.patient_id ?? values.patient_id}.` : "The correction was saved.";
    await refreshVisit(message, "status", `/grading/images/${imageId}`);
  } catch (error) {
    if (error.message.includes("move_copies")) form.elements.move_copies.parentElement.hidden = false;
    form.append(createElement("p", { className: "error", role: "alert" }, error.message));
  }
}

function fetchNextVisit() {
  const excludedIds = [...skippedVisitIds, getVisitData().id];
  return fetchVisit(`/grading/next?${new URLSearchParams(excludedIds.map((id) => ["skip", id]))}`);
}

// This reserves a second visit, so it is called only once the grades are complete.
function prefetchNextVisit() {
  prefetch ??= { startedAt: Date.now(), page: fetchNextVisit().catch(() => null) };
}

async function openNextVisit() {
  const page = prefetch && Date.now() - prefetch.startedAt < MAX_PREFETCH_AGE_MS ? await prefetch.page : null;
  await showVisit(page?.visit ? page : ((await fetchNextVisit()) ?? { url: "/grading" }));
}

async function skipVisit() {
  const { id } = getVisitData();
  skippedVisitIds.add(id);
  await requestApi("DELETE", `/grading/${id}/reservation`);
  await openNextVisit();
}

async function renewReservation() {
  const { id, queued } = getVisitData();
  if (queued === undefined || Date.now() - lastInputAt > IDLE_TIMEOUT_MS) return;
  const element = document.querySelector("#reservation");
  // After a failure, the next renewal retries, and the visit's version still detects a conflict.
  const reservation = await requestApi("PUT", `/grading/${id}/reservation`).catch(() => null);
  if (reservation) element.textContent = reservation.other_grader ? `${reservation.other_grader} is grading this visit.` : "";
}

async function pollAnalysis() {
  const { id, version, pending } = getVisitData();
  if (pending === undefined || isBusy) return;
  const visit = await requestApi("GET", `/v1/visits/${id}`).catch(() => null);
  const isUnchanged = !visit || visit.version === Number(version) || getVisitData().version !== version || getVisitData().id !== id;
  if (isUnchanged || isTextEntry(document.activeElement)) return;
  runExclusively(async () => {
    const earlierNotice = [...document.querySelector("#notice").childNodes];
    await refreshVisit("An analysis has finished, or the visit has changed.");
    document.querySelector("#notice").prepend(...earlierNotice);
  });
}

function isTextEntry(element) {
  return element.matches("textarea, select, input:not([type=checkbox], [type=radio], [type=range])");
}

document.addEventListener("keydown", (event) => {
  if (isTextEntry(event.target) || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const isSigning = key === "enter" && (event.target.id === "sign" || !event.target.matches("a, button"));
  if (isSigning && !event.repeat) getReviewForm()?.requestSubmit();
  if (isSigning || (!isBusy && (handleViewerKey(key) || (!event.repeat && handleGradingKey(key))))) event.preventDefault();
});
for (const name of ["keydown", "pointermove"]) document.addEventListener(name, () => (lastInputAt = Date.now()));
setInterval(() => isBusy || renewReservation(), RENEWAL_INTERVAL_MS);
setInterval(pollAnalysis, ANALYSIS_POLL_INTERVAL_MS);
runExclusively(initializeVisit);
