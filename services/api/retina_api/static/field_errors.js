// The API prefixes each validation error with its field name. These functions show it beside that field.

function clearFieldErrors(form) {
  for (const element of form.querySelectorAll(".field-message")) element.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
}

// Return the part of `message` that belongs to no field of `form`.
function showFieldErrors(form, message) {
  const fieldNames = [...form.elements].map((field) => field.name).filter(Boolean);
  const [remainder, ...parts] = message.split(new RegExp(`(?:^|(?<=\\. ))(${fieldNames.join("|")}): `));
  for (let index = 0; index < parts.length; index += 2) {
    const field = form.elements[parts[index]];
    field.ariaInvalid = "true";
    field.after(createElement("span", { className: "field-message", role: "alert" }, parts[index + 1].trim()));
  }
  return remainder;
}
