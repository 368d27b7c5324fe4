// Sends the operations that are ticked on the OpenAPI import page.
const form = document.getElementById("import");
const list = document.getElementById("operations");

// The names go in one field, because a large document has more operations than a form may have fields.
form.addEventListener("formdata", ({ formData }) => {
  formData.set("chosen", [...list.querySelectorAll("[data-name]:checked")].map((box) => box.dataset.name).join(" "));
});

form.addEventListener("change", ({ target }) => {
  if (!list.contains(target)) list.replaceChildren(); // The preview no longer describes these choices.
});
