// Maculopathy or another disease is part of an eye's grading, so it requires a grade.

for (const fieldset of document.querySelectorAll(".report #review fieldset")) {
  fieldset.onchange = () => (fieldset.querySelector("select").required = Boolean(fieldset.querySelector("input:checked")));
}
