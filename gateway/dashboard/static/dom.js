// Views describe the page with `h`, and `patch` makes the document match. Elements are kept from one
// drawing to the next, and with them focus, selection and scrolling. A string only ever becomes text.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.tile.good", {href}, ...children)`. The attributes may be left out. */
export function h(selector, ...rest) {
  const hasProps = rest[0]?.constructor === Object && !rest[0].isElement;
  const props = hasProps ? { ...rest.shift() } : {};
  const [tag, ...classes] = selector.split(".");
  props.class = [...classes, props.class].flat().filter(Boolean).join(" ") || null;
  return { isElement: true, tag, props, children: rest };
}

export function patch(parent, described) {
  const old = new Map([...parent.childNodes].map((node) => [node.cairnKey, node]));
  const wanted = keyed(described, "").map(([key, child]) => {
    const node = old.get(key) ?? create(parent, key, child);
    old.delete(key);
    return [node, child];
  });
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const [node, child] of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (child.isElement) update(node, child);
    else if (node.data !== String(child)) node.data = child;
  }
}

/** A child with no key is known by its place, which a missing sibling does not shift. */
function keyed(child, place) {
  if (Array.isArray(child)) return child.flatMap((item, index) => keyed(item, `${place}/${index}`));
  if (child === null || child === undefined || child === false || child === "") return [];
  return [[`${child.tag} ${child.props?.key ?? place}`, child]];
}

function create(parent, key, child) {
  const space = child.tag === "svg" ? SVG : parent.namespaceURI;
  const node = child.isElement ? document.createElementNS(space, child.tag) : new Text();
  return Object.assign(node, { cairnKey: key, cairnProps: {} });
}

function update(element, { props, children }) {
  patch(element, children);
  const before = element.cairnProps;
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (name === "value" && element.tagName !== "OPTION") {
      if (element.value !== value) element.value = value;
    } else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.cairnProps = props;
}
