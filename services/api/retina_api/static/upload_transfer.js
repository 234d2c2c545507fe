// Read dropped files, and send them to the service in chunks. An entry is a pair of a relative path and a File.

const PREVIEW_HEAD_BYTES = 128 * 1024;
const MAX_CHUNK_FILES = 40;
const MAX_CHUNK_BYTES = 32 * 1024 ** 2;
const CORRECTION_HINT = " To change it, send correction=true.";
let bulkTransferChain = Promise.resolve();

const isZipPath = (path) => /\.zip$/i.test(path);
const formatFileCount = (count, noun = "file") => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

async function readFileSystemEntry(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const entries = [];
  // Each call returns at most 100 children.
  for (let children; (children = await new Promise(reader.readEntries.bind(reader))).length; ) {
    entries.push(...(await Promise.all(children.map(readFileSystemEntry))).flat());
  }
  return entries;
}

async function readDroppedEntries({ items }) {
  const reads = [...items].filter(({ kind }) => kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? readFileSystemEntry(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  return (await Promise.all(reads)).flat();
}

// A DICOM file and its JPEG copy have the same stem, and must be in one chunk for the copy to be skipped.
function splitIntoChunks(entries) {
  const chunks = [];
  let byteCount = 0;
  for (const group of Map.groupBy(entries, ([path]) => path.replace(/\.[a-z][a-z0-9]*$/i, "")).values()) {
    if (!chunks.length || chunks.at(-1).length >= MAX_CHUNK_FILES || byteCount >= MAX_CHUNK_BYTES) {
      chunks.push([]);
      byteCount = 0;
    }
    chunks.at(-1).push(...group);
    byteCount += group.reduce((sum, [, file]) => sum + file.size, 0);
  }
  return chunks;
}

function postChunk(url, { fields, entries }, chunk) {
  const body = new FormData();
  for (const [name, value] of fields) body.append(name, value);
  body.append("manifest", new Blob([JSON.stringify(entries.map(([path]) => path))]));
  for (const [path, file] of chunk) body.append("files", file, path);
  return requestApi("POST", url, body);
}

// Only the start of each file is sent, unless the service cannot read the header from it.
async function fetchPreview(upload, signal) {
  const fileByPath = new Map(upload.entries);
  const heads = upload.entries.map(([path, file]) => [path, isZipPath(path) ? file : file.slice(0, PREVIEW_HEAD_BYTES)]);
  const rows = [];
  let unmatchedLines;
  for (const chunk of splitIntoChunks(heads)) {
    signal.throwIfAborted();
    const preview = await postChunk("/upload/preview", upload, chunk);
    for (const row of preview.files) {
      const file = fileByPath.get(row.name);
      const isTruncated = row.verdict === "refused" && file?.size > PREVIEW_HEAD_BYTES && !isZipPath(row.name);
      rows.push(...(isTruncated ? (await postChunk("/upload/preview", upload, [[row.name, file]])).files : [row]));
    }
    unmatchedLines = new Set(preview.unmatched_lines).intersection(unmatchedLines ?? new Set(preview.unmatched_lines));
  }
  return { rows, unmatchedLines: [...unmatchedLines] };
}

function renderTransferResult(element, title, files, sendCorrection) {
  const { accepted = [], held = [], duplicate = [], refused = [], skipped = [] } = Object.groupBy(files, (file) => file.verdict);
  const counts = Object.entries({ filed: accepted, held, "already stored": duplicate, "not stored": refused, skipped });
  const summary = counts.filter(([, group]) => group.length).map(([label, group]) => `${group.length} ${label}`);
  const issues = [...refused, ...held].map((file) => createElement("li", {}, `${file.name}: ${file.reason.replace(CORRECTION_HINT, "")}`));
  const isCorrectable = refused.some((file) => file.reason.includes(CORRECTION_HINT));
  const correctionButton = isCorrectable ? createElement("button", { type: "button", onclick: sendCorrection }, "Replace the stored values") : "";
  const dismissButton = createElement("button", { type: "button", onclick: () => element.remove() }, "Dismiss");
  element.dataset.state = issues.length ? "issues" : "done";
  element.replaceChildren(createElement("p", {}, `${title}: ${summary.join(", ")}.`), correctionButton, dismissButton, createElement("ul", {}, ...issues));
}

// Bulk uploads are sent one after another, and every other upload at once, so that no patient waits for a batch.
function startTransfer(upload, title, isBulk) {
  const chunks = splitIntoChunks(upload.entries);
  const request = { ...upload, fields: [...upload.fields, ["bulk", isBulk]] };
  const element = createElement("div", { className: "transfer" });
  const files = [];

  function renderProgress() {
    const max = upload.entries.length;
    const progress = createElement("progress", { max, value: max - chunks.flat().length, ariaLabel: "Files sent" });
    element.dataset.state = "sending";
    element.replaceChildren(createElement("p", {}, `${title}: sending. Keep this page open.`), progress);
  }

  async function sendChunks() {
    try {
      while (chunks.length) {
        files.push(...(await postChunk("/upload/files", request, chunks[0])).files);
        chunks.shift();
        renderProgress();
        refreshVisitCards();
      }
      renderTransferResult(element, title, files, sendCorrection);
    } catch (error) {
      const message = `${title}: ${formatFileCount(chunks.flat().length)} not sent. ${error.message}`;
      element.dataset.state = "failed";
      element.replaceChildren(
        createElement("p", { role: "alert" }, message),
        createElement("button", { type: "button", onclick: scheduleChunks }, "Send again"),
        createElement("button", { type: "button", onclick: () => renderTransferResult(element, title, [...files, ...listUnsentFiles()], sendCorrection) }, "Cancel"),
      );
    }
  }

  function sendCorrection() {
    element.remove();
    startTransfer({ ...upload, fields: [...upload.fields, ["correction", true]] }, title, isBulk);
  }

  function listUnsentFiles() {
    return chunks.flat().map(([name]) => ({ name, verdict: "refused", reason: "The upload was cancelled." }));
  }

  function scheduleChunks() {
    renderProgress();
    if (isBulk) bulkTransferChain = bulkTransferChain.then(sendChunks);
    else sendChunks();
  }

  for (const finishedElement of document.querySelectorAll(".transfer[data-state=done]")) finishedElement.remove();
  document.querySelector("#transfers").prepend(element);
  scheduleChunks();
}
