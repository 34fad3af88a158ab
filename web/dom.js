// Element factories. Strings become text nodes, and are never parsed as HTML.

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function createButton(label, onclick, properties = {}) {
  return createElement("button", { type: "button", onclick, ...properties }, label);
}

export function loadStylesheet(url) {
  document.head.append(createElement("link", { rel: "stylesheet", href: url }));
}

/** Shows `content` in a modal dialog, which is removed when it closes. Keys do not reach ComfyUI's shortcuts. */
export function openDialog(className, content) {
  const dialog = createElement("dialog", { className }, content);
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("keydown", (event) => event.stopPropagation());
  document.body.appendChild(dialog).showModal();
  return dialog;
}
