// File or erase one held image without reloading the page. `if_held` rejects the request of a stale page.

function showHeldResult(card, className, ...content) {
  const result = createElement("p", { className: `held-result ${className}`, role: "status", tabIndex: -1 }, ...content);
  card.classList.add("resolved");
  card.querySelector("form").replaceWith(result);
  result.focus();
}

async function runHeldRequest(card, sendRequest) {
  const form = card.querySelector("form");
  const feedback = form.querySelector(".held-feedback");
  clearFieldErrors(form);
  feedback.replaceChildren();
  form.inert = true;
  let focusTarget;
  try {
    focusTarget = await sendRequest();
  } catch (error) {
    if (error.code === "not_held") showHeldResult(card, "review", error.message);
    else if (error.status === 404) showHeldResult(card, "review", "This image has been erased since the page was opened.");
    else {
      const message = showFieldErrors(form, error.message);
      if (message) feedback.append(createElement("p", { className: "error", role: "alert" }, message));
      focusTarget = form.querySelector("[aria-invalid]") ?? form.elements.patient_id;
    }
  }
  form.inert = false;
  focusTarget?.focus();
}

async function fileHeldImage(card, values, patientDescription) {
  const image = await requestApi("PATCH", `/v1/images/${card.dataset.imageId}?if_held=true`, JSON.stringify(values));
  if (image.held) throw new Error(`The image is still held. ${image.held_reason}`);
  const href = `/v1/patients/${encodeURIComponent(image.patient_id)}/report`;
  const text = `Filed under ${patientDescription ?? `the new patient ${image.patient_id}`}. `;
  showHeldResult(card, "no_referral", text, createElement("a", { href }, "Open the report"));
}

// Return the element to focus, if the user must confirm a warning.
async function checkAndFileHeldImage(card, form) {
  const values = getFormValues(form);
  const body = JSON.stringify({ patient_id: values.patient_id });
  const { patient, warnings } = await requestApi("POST", `/held/${card.dataset.imageId}/check`, body);
  if (!warnings.length) return fileHeldImage(card, values, patient);
  const onclick = () => runHeldRequest(card, () => fileHeldImage(card, values, patient));
  const lines = [...warnings, ...(patient ? [`The record is: ${patient}.`] : [])].map((text) => createElement("p", {}, text));
  const button = createElement("button", { type: "button", onclick }, patient ? "File it anyway" : "Create the patient and file it");
  form.querySelector(".held-feedback").append(createElement("div", { className: "advice", role: "alert" }, ...lines, button));
  return form.elements.patient_id;
}

async function eraseHeldImage(card) {
  await requestApi("DELETE", `/v1/images/${card.dataset.imageId}?if_held=true`);
  showHeldResult(card, "closed", "Erased.");
}

for (const form of document.querySelectorAll(".held-image form")) {
  const card = form.closest(".held-image");
  form.oninput = () => form.querySelector(".held-feedback").replaceChildren();
  form.onsubmit = (event) => {
    event.preventDefault();
    runHeldRequest(card, () => checkAndFileHeldImage(card, form));
  };
  form.querySelector("[data-erase]")?.addEventListener("click", () => {
    if (confirm("Erase this image? It cannot be undone.")) runHeldRequest(card, () => eraseHeldImage(card));
  });
}
