// All text reaches the page through here, as text nodes. Nothing is ever parsed as markup.

const HANDLERS = ["onclick", "onsubmit", "oninput"];
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

export function spelt(character) {
  const code = character.codePointAt(0).toString(16);
  return code.length > 4 ? `\\u{${code}}` : `\\u${code.padStart(4, "0")}`;
}

/** Spell out the characters that would hide or reorder their neighbours. */
function visible(text) {
  return String(text).replace(UNSEEN, spelt);
}

const present = (value) => value !== null && value !== undefined && value !== false;

function toNodes(children) {
  return children
    .flat(Infinity)
    .filter(present)
    .map((child) => (child instanceof Node ? child : new Text(visible(child))));
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...toNodes(children));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Give `parent` these children, changing only what differs, so focus, selection and animations last. */
export function patch(parent, ...children) {
  const wanted = toNodes(children);
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element) update(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = next[name];
  patch(old, [...next.childNodes]);
}
