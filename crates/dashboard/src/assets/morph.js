// Applies a newer page. Nodes stay wherever they can, and with them the focus, the selection and the scrolling.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
const isAtEnd = (box) => box.scrollTop + box.clientHeight >= box.scrollHeight - 8;

function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function follow(box, next) {
  if (box.innerHTML === next.innerHTML) return;
  if (hasSelection(box) || !isAtEnd(box)) return;
  box.replaceChildren(...next.childNodes);
  box.scrollTop = box.scrollHeight;
}

// The output stands still while someone reads it, and so do the notes on what it leaves out.
function isHeld(section, next) {
  const [box, newer] = [section, next].map((each) => each.querySelector(".terminal"));
  const held = Boolean(box && (hasSelection(box) || !isAtEnd(box)));
  section.classList.toggle("is-held", held && box.innerHTML !== newer?.innerHTML);
  return held;
}

function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data && !hasSelection(old)) old.data = next.data;
    return;
  }
  if (old.matches("[data-painted], input:not([type=hidden]), select, textarea")) return;
  if (old.matches(".output") && isHeld(old, next)) return;
  if (old.matches(".terminal")) return follow(old, next);
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, next);
}

function morphChildren(old, next) {
  const unused = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...next.childNodes].map((wanted) => [unused.get(keyOf(wanted))?.shift(), wanted]);
  for (const node of [...unused.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const [kept, wanted] of pairs) {
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? wanted, place);
    if (kept) morph(kept, wanted);
    else if (wanted.querySelectorAll) scrollToEnds(wanted);
  }
}

function scrollToEnds(root) {
  for (const box of [root, ...root.querySelectorAll(".terminal")].filter((each) => each.matches(".terminal"))) {
    box.scrollTop = box.scrollHeight;
  }
}
