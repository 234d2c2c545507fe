// Submit each form that has `data-api-method` to the API as JSON, with the CSRF token.

async function requestApi(method, url, body) {
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content };
  if (typeof body === "string") headers["Content-Type"] = "application/json";
  const response = await fetch(url, { method, headers, body }).catch(() => {
    throw new Error("The service could not be reached. Try again.");
  });
  const content = await response.json().catch(() => null);
  if (response.ok) return content;
  const detail = response.status === 401 ? "You are signed out. Load the page again to sign in." : content?.detail;
  throw Object.assign(new Error(detail ?? `The service answered ${response.status}.`), { status: response.status, code: content?.code });
}

function createElement(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

function isChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  const initialValue = field.options ? (field.querySelector("[selected]") ?? field.options[0]).value : field.defaultValue;
  return field.value !== initialValue;
}

function getFieldValue(field) {
  if (field.type === "checkbox") return field.checked;
  if ("number" in field.dataset && /^\d+$/.test(field.value)) return Number(field.value);
  if ("list" in field.dataset) return field.value.split(";").map((part) => part.trim()).filter(Boolean);
  return field.value || null;
}

// A field named `left.grade` becomes `{left: {grade}}`.
function getFormValues(form) {
  const values = {};
  for (const field of form.elements) {
    if (!field.name || ("ifChanged" in field.dataset && !isChanged(field))) continue;
    const [name, nestedName] = field.name.split(".");
    values[name] = nestedName ? { ...values[name], [nestedName]: getFieldValue(field) } : getFieldValue(field);
  }
  return values;
}

async function renderConflict({ visitUrl, lastEventAt }) {
  const [visit, events] = await Promise.all([requestApi("GET", visitUrl), requestApi("GET", `${visitUrl}/history`)]);
  const newEvents = events.filter((event) => !(new Date(event.at) <= new Date(lastEventAt)));
  const outcome = `${visit.outcome.replace("_", " ")}${visit.urgent ? ", urgent" : ""}${visit.closed ? ", closed" : ""}`;
  return [
    createElement("strong", {}, "Not saved: this visit has changed since you opened it."),
    createElement("ul", {}, ...newEvents.map((event) => createElement("li", {}, `${event.by ? `${event.by}: ` : ""}${event.description}`))),
    createElement("p", {}, `Its outcome is now: ${outcome}. ${visit.reasons.join(" ")}`),
    createElement("button", { type: "button", onclick: () => location.reload() }, "Show the current visit"),
  ];
}

async function submitForm(form, button) {
  const values = getFormValues(form);
  const buttons = form.querySelectorAll("button");
  const redirectUrl = button?.dataset.redirect ?? form.dataset.redirect;
  form.querySelector(".error")?.remove();
  for (const formButton of buttons) formButton.disabled = true;
  if (form.id === "sign-out") sessionStorage.clear();
  try {
    await requestApi(form.dataset.apiMethod, form.getAttribute("action"), JSON.stringify(values));
    if (redirectUrl) location.assign(redirectUrl);
    else location.reload();
  } catch (error) {
    if (form.dataset.redirect && error.status === 401) location.assign(form.dataset.redirect);
    const isConflict = error.code === "stale_version";
    const content = isConflict ? await renderConflict(form.dataset).catch(() => [error.message]) : [error.message];
    form.append(createElement("div", { className: "error", role: "alert" }, ...content));
    form.lastElementChild.scrollIntoView({ block: "center" });
    for (const formButton of buttons) formButton.disabled = false;
  }
}

for (const form of document.querySelectorAll("form[data-api-method]")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!form.dataset.confirm || confirm(form.dataset.confirm)) submitForm(form, event.submitter);
  });
}

document.querySelector("#print")?.addEventListener("click", () => print());
