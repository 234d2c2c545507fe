// The upload form. Dropped files are staged and previewed. One patient's files are filed at once if the preview
// has no issue, and all others after a confirmation. Filing resets the form, so that it cannot label the next patient.

const PREVIEW_DELAY_MS = 400;
const MAX_PREVIEW_ROWS = 500;
const PREVIEW_BADGES = {
  refused: ["refer", "!", "Cannot be stored"],
  held: ["review", "?", "Will be held"],
  accepted: ["pending", "→", "Will be filed"],
  skipped: ["not_screened", "–", "Skipped"],
};
const uploadForm = document.querySelector("#upload");
const [previewSection, listChoice, confirmUploadButton] = ["#preview", "#list-choice", "#confirm-upload"].map((id) => document.querySelector(id));
const stagedImages = new Map();
const stagedLists = new Map();
let previewController = new AbortController();
let previewTimer;

const isListPath = (path) => /\.(csv|tsv|xlsx?|ods)$/i.test(path) && !/(^|\/)(\.|~\$)/.test(path);

function getStagedUpload() {
  const fields = [...new FormData(uploadForm)].filter(([, value]) => value.trim());
  if (listChoice.value) fields.push(["list", stagedLists.get(listChoice.value)]);
  return { fields, entries: [...stagedImages] };
}

function renderPatientHint() {
  const patientId = uploadForm.elements.patient_id.value.trim();
  document.querySelector("#patient-hint").textContent = patientId && `, for patient ${patientId}`;
}

function invalidatePreview() {
  clearTimeout(previewTimer);
  previewController.abort();
  previewController = new AbortController();
  confirmUploadButton.disabled = true;
}

function resetUploadForm() {
  invalidatePreview();
  stagedImages.clear();
  stagedLists.clear();
  listChoice.replaceChildren();
  for (const field of uploadForm.elements) if (field.name && field.name !== "site") field.value = "";
  clearFieldErrors(uploadForm);
  renderPatientHint();
  previewSection.hidden = true;
  uploadForm.inert = false;
  uploadForm.elements.patient_id.focus();
}

function createPreviewRow(row) {
  const [className, symbol, label] = PREVIEW_BADGES[row.verdict];
  const createNote = (text) => (text ? createElement("div", { className: "muted small" }, text) : "");
  const icon = createElement("span", { className: "icon", ariaHidden: "true" }, symbol);
  const isStored = ["accepted", "held"].includes(row.verdict);
  const patientId = createElement("span", { className: "id" }, row.patient_ids.join(" or "));
  const cells = [
    [row.name],
    [patientId, createNote(row.patient_name), createNote(row.order_id && `Order ${row.order_id}`)],
    [isStored ? ({ right: "Right eye", left: "Left eye" }[row.eye] ?? "Eye to be detected") : ""],
    [row.is_default_date ? "Today" : (row.date ?? "")],
    [createElement("span", { className: `badge ${className}` }, icon, label), createNote(row.reason)],
  ];
  return createElement("tr", {}, ...cells.map((content) => createElement("td", {}, ...content)));
}

function renderPreview(summary, warnings = [], rows = []) {
  const verdicts = Object.keys(PREVIEW_BADGES);
  const sortedRows = rows.toSorted((first, second) => verdicts.indexOf(first.verdict) - verdicts.indexOf(second.verdict));
  if (rows.length > MAX_PREVIEW_ROWS) summary += ` The first ${MAX_PREVIEW_ROWS} files are listed, beginning with those that have an issue.`;
  document.querySelector("#preview-summary").textContent = summary;
  document.querySelector("#preview-warnings").replaceChildren(...warnings);
  document.querySelector("#preview-files").hidden = !rows.length;
  previewSection.querySelector("tbody").replaceChildren(...sortedRows.slice(0, MAX_PREVIEW_ROWS).map(createPreviewRow));
  previewSection.hidden = false;
}

function listPreviewWarnings({ rows, unmatchedLines }) {
  const undatedCount = rows.filter((row) => row.is_default_date).length;
  const hasTypedEye = uploadForm.elements.eye.value && rows.length > 1;
  // "Taken on" applies to every file, so it is no remedy if some files have a date.
  const remedy = rows.some((row) => row.date && !row.is_default_date) ? "give the dates in a list" : 'fill in "Taken on"';
  const texts = [
    undatedCount && `${formatFileCount(undatedCount)} without a date will be filed as taken today. If that is wrong, ${remedy}.`,
    hasTypedEye && `Every file will be labelled as the ${uploadForm.elements.eye.value} eye.`,
    unmatchedLines.length && `No file matches ${formatFileCount(unmatchedLines.length, "line")} of the list. ${unmatchedLines.slice(0, 10).join("; ")}`,
  ];
  return texts.filter(Boolean).map((text) => createElement("p", { className: "advice" }, text));
}

function showPreview(upload, preview) {
  const { accepted = [], held = [], refused = [], skipped = [] } = Object.groupBy(preview.rows, (row) => row.verdict);
  const patientIds = new Set(accepted.map((row) => row.patient_ids[0]));
  const storedCount = accepted.length + held.length;
  const isBulk = storedCount > Number(uploadForm.dataset.maxVisitFiles);
  const title = patientIds.size === 1 && !held.length ? `Patient ${[...patientIds][0]}` : formatFileCount(storedCount, "image");
  const fileUpload = () => {
    resetUploadForm();
    startTransfer(upload, title, isBulk);
  };
  const isPlainDrop = previewSection.hidden && !stagedLists.size && !upload.entries.some(([path]) => isZipPath(path) || path.includes("/"));
  const hasSharedEye = uploadForm.elements.eye.value && storedCount > 1;
  if (isPlainDrop && !isBulk && !hasSharedEye && patientIds.size === 1 && !held.length && !refused.length) return fileUpload();

  const summary = [
    `${formatFileCount(accepted.length, "image")} for ${formatFileCount(patientIds.size, "patient")}`,
    held.length && `${held.length} to be held`,
    refused.length && `${refused.length} that cannot be stored`,
    skipped.length && `${skipped.length} skipped`,
  ];
  renderPreview(`${summary.filter(Boolean).join(", ")}. Nothing has been filed yet.`, listPreviewWarnings(preview), preview.rows);
  confirmUploadButton.textContent = `File ${formatFileCount(storedCount, "image")}`;
  confirmUploadButton.disabled = !storedCount;
  confirmUploadButton.onclick = fileUpload;
}

async function updatePreview() {
  invalidatePreview();
  clearFieldErrors(uploadForm);
  const { signal } = previewController;
  const upload = getStagedUpload();
  const maxFiles = Number(uploadForm.dataset.maxFiles);
  if (!upload.entries.length) return renderPreview("Now drop the photographs that the list names.");
  if (upload.entries.length > maxFiles) return renderPreview(`Drop at most ${formatFileCount(maxFiles)} at a time.`);
  if (!previewSection.hidden || upload.entries.length > Number(uploadForm.dataset.maxVisitFiles)) {
    renderPreview(`Reading ${formatFileCount(upload.entries.length)}…`);
  }
  // Until the files are filed or shown, anything that is typed would belong to the next patient.
  uploadForm.inert = previewSection.hidden;
  try {
    const preview = await fetchPreview(upload, signal);
    if (!signal.aborted) showPreview(upload, preview);
  } catch (error) {
    if (signal.aborted) return;
    const message = showFieldErrors(uploadForm, error.message).replace(/with --id-column \(.*?\)/, 'in "Id column"');
    const retryButton = createElement("button", { type: "button", onclick: updatePreview }, "Try again");
    const alert = createElement("p", { className: "error", role: "alert" }, message, ...(error.status === 422 ? [] : [" ", retryButton]));
    renderPreview(message ? "Nothing has been filed." : "Nothing has been filed. Correct the marked field.", message ? [alert] : []);
  }
  if (signal.aborted || !uploadForm.inert) return;
  uploadForm.inert = false;
  (uploadForm.querySelector("[aria-invalid]") ?? document.querySelector("#preview-title")).focus();
}

function stageEntries(entries) {
  if (!entries.length) return renderPreview("The directory has no files.");
  // As in `retina upload`, paths are relative to the directory, if only one was given.
  const nestedPaths = entries.map(([path]) => path).filter((path) => path.includes("/"));
  const hasSingleRoot = !stagedImages.size && new Set(nestedPaths.map((path) => path.split("/")[0])).size === 1;
  const isFlatDrop = entries.every(([path]) => path.includes("/") || isListPath(path));
  for (const [path, file] of entries) {
    const relativePath = hasSingleRoot && isFlatDrop ? path.slice(path.indexOf("/") + 1) : path;
    const staged = isListPath(path) ? stagedLists : stagedImages;
    const previousFile = stagedImages.get(relativePath);
    const isOtherFile = previousFile && (previousFile.size !== file.size || previousFile.lastModified !== file.lastModified);
    staged.set(isOtherFile ? `${stagedImages.size + 1}/${relativePath}` : relativePath, file);
  }
  if (!listChoice.length || entries.some(([path]) => isListPath(path))) {
    listChoice.replaceChildren(...[...stagedLists.keys()].reverse().map((path) => new Option(path, path)), new Option("None", ""));
  }
  if (nestedPaths.length) previewSection.hidden = false;
  updatePreview();
}

if (uploadForm) {
  const dropZone = document.querySelector("#drop-zone");
  const { site: siteField } = uploadForm.elements;
  if (siteField) {
    // Signing out clears the session storage.
    const savedSite = sessionStorage.getItem("upload-site");
    if ([...siteField.options].some(({ value }) => value === savedSite)) siteField.value = savedSite;
    siteField.onchange = () => sessionStorage.setItem("upload-site", siteField.value);
  }
  uploadForm.onsubmit = (event) => event.preventDefault();
  uploadForm.oninput = ({ target }) => {
    renderPatientHint();
    if (previewSection.hidden || target.type === "file") return;
    invalidatePreview();
    previewTimer = setTimeout(updatePreview, PREVIEW_DELAY_MS);
  };
  document.querySelector("#cancel-upload").onclick = resetUploadForm;
  for (const button of dropZone.querySelectorAll("button")) {
    const input = document.getElementById(button.dataset.input);
    button.onclick = () => input.click();
    input.onchange = () => {
      stageEntries([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
      input.value = "";
    };
  }
  document.querySelector("main").addEventListener("click", ({ target }) => {
    if (!target.dataset.patientId) return;
    if (stagedImages.size && !confirm("Discard the files that have not been filed?")) return;
    resetUploadForm();
    uploadForm.elements.patient_id.value = target.dataset.patientId;
    renderPatientHint();
    dropZone.querySelector("button").focus();
  });
  document.ondragover = (event) => {
    event.preventDefault();
    dropZone.classList.add("drag-over");
  };
  document.ondragleave = () => dropZone.classList.remove("drag-over");
  // A thumbnail that is dragged within the page would be dropped as a new photograph.
  document.ondragstart = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    dropZone.classList.remove("drag-over");
    if (!event.dataTransfer.types.includes("Files")) return;
    readDroppedEntries(event.dataTransfer).then(stageEntries, (error) => renderPreview(`A file cannot be read. ${error.message}`));
  };
  window.onbeforeunload = (event) => {
    if (document.querySelector(".transfer:is([data-state=sending], [data-state=failed])")) event.preventDefault();
  };
}
