// A button that sends the chosen file to the kernel. For a file over the limit, only the name and
// the size are sent.
function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "file" });
  const button = Object.assign(document.createElement("button"), {
    className: "jupyter-widgets jupyter-button",
    textContent: `Upload a file, up to ${model.get("limit") / 1e6} MB`,
  });
  button.style.width = "calc(100% - 4px)";
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", async () => {
    const [file] = input.files;
    input.value = ""; // otherwise selecting the same file again fires no change event
    if (!file) return;
    const isWithinLimit = file.size <= model.get("limit");
    const buffers = isWithinLimit
      ? await file.arrayBuffer().then((content) => [content], () => [])
      : [];
    model.send({ name: file.name, size: file.size }, undefined, buffers);
  });
  el.append(button);
}

export default { render };
