// Submit each form that has `data-admin-method`, and show the secret or the preview in its response.

const MILLISECONDS_PER_DAY = 86_400_000;
const TRIAGE_LABELS = { clear: "Clear", review: "Review", refer: "Refer", urgent: "Refer urgently" };

function getAdminFormValues(form) {
  const { expiry_days: expiryDays, ...values } = getFormValues(form);
  if (expiryDays) {
    values.expires_at = expiryDays === "never" ? null : new Date(Date.now() + expiryDays * MILLISECONDS_PER_DAY);
  }
  if ("sites" in values) {
    const siteNames = new FormData(form).getAll("sites");
    values.sites = siteNames.length ? siteNames : null;
  }
  return values;
}

function showSecret(secret) {
  const dialog = document.querySelector("#secret-dialog");
  const field = dialog.querySelector("textarea");
  field.value = secret;
  dialog.onclose = () => {
    field.value = "";
    location.reload();
  };
  dialog.showModal();
  field.select();
}

function showThresholdPreview(thresholds, preview) {
  const form = document.querySelector("#threshold-preview");
  for (const [name, value] of Object.entries(thresholds)) form.elements[name].value = value;
  const rows = preview.changes.map((change) => {
    const cells = [TRIAGE_LABELS[change.current], TRIAGE_LABELS[change.proposed], change.visits, change.referred_by_grader];
    const className = change.proposed === "clear" && change.referred_by_grader ? "missed-referral" : "";
    return createElement("tr", { className }, ...cells.map((cell) => createElement("td", {}, cell)));
  });
  form.querySelector("tbody").replaceChildren(...rows);
  form.querySelector("table").hidden = !rows.length;
  form.hidden = false;
  form.querySelector("h2").textContent = `${preview.changed_visits} of ${preview.visits} visits would have changed`;
}

async function submitAdminForm(form) {
  const values = getAdminFormValues(form);
  form.querySelector(".error")?.remove();
  form.inert = true;
  try {
    const content = await requestApi(form.dataset.adminMethod, form.getAttribute("action"), JSON.stringify(values));
    if (content.secret) showSecret(content.secret);
    else if (form.id === "thresholds") showThresholdPreview(values, content);
    else location.reload();
  } catch (error) {
    form.append(createElement("div", { className: "error", role: "alert" }, error.message));
  } finally {
    form.inert = false;
  }
}

for (const form of document.querySelectorAll("form[data-admin-method]")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submitAdminForm(form);
  });
}

// Only previewed thresholds can be applied.
document.querySelector("#thresholds")?.addEventListener("input", () => {
  document.querySelector("#threshold-preview").hidden = true;
});
