// Keep the input of a `form[data-draft]` across reloads. Signing out clears sessionStorage.

function listDraftFields(form) {
  return [...form.elements]
    .filter((field) => field.name && field.type !== "hidden")
    .map((field) => {
      const scope = field.closest("[data-draft-scope]")?.dataset.draftScope;
      const isCheckable = ["checkbox", "radio"].includes(field.type);
      return { field, key: [field.name, isCheckable && field.value, scope].join(), property: isCheckable ? "checked" : "value" };
    });
}

function saveDraft(form) {
  const changedFields = listDraftFields(form).filter(({ field }) => (field.type === "radio" ? field.checked : isChanged(field)));
  const values = changedFields.map(({ field, key, property }) => [key, field[property]]);
  sessionStorage.setItem(`draft:${form.dataset.draft}`, JSON.stringify(Object.fromEntries(values)));
}

function restoreDraft(form, draftId = form.dataset.draft) {
  const values = JSON.parse(sessionStorage.getItem(`draft:${draftId}`) ?? "{}");
  for (const { field, key, property } of listDraftFields(form)) {
    if (key in values) field[property] = values[key];
  }
}

function deleteDraft(draftId) {
  sessionStorage.removeItem(`draft:${draftId}`);
}

document.addEventListener("input", ({ target }) => target.form?.dataset.draft && saveDraft(target.form));
document.querySelectorAll("form[data-draft]").forEach((form) => restoreDraft(form));
