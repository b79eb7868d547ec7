// Builds elements. Children are nodes or text, never markup, so no name can become HTML.

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const fill = (element, ...children) => element.replaceChildren(...present(children));

export const slot = (attributes) => h("div", { class: "slot", ...attributes });

const CONTROLS = "a, button, input, select, summary";
const identity = (control) => [control.tagName, control.name, control.href, control.ariaLabel ?? control.textContent].join();

/** Like `fill`, but the keyboard's focus, open sections and what was typed and not yet saved all stay. */
export function redraw(element, ...children) {
  const [before, focused] = [[...element.querySelectorAll(CONTROLS)], document.activeElement];
  const kept = before.filter((old) => old === focused || old.dataset.typed || old.matches("[open] > summary"));
  fill(element, children);
  const after = new Map([...element.querySelectorAll(CONTROLS)].map((control) => [identity(control), control]));
  for (const old of kept) {
    const control = after.get(identity(old));
    if (control && old.matches("[open] > summary")) control.parentElement.open = true;
    if (control && old.dataset.typed) {
      for (const property of old.type === "file" ? ["files"] : ["value", "checked"]) control[property] = old[property];
      control.dataset.typed = true;
    }
    if (old === focused) (control ?? element.closest("main"))?.focus({ preventScroll: true });
  }
}
