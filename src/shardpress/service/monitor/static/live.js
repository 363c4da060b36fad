// Keeps the page current, and says so when it cannot. Only what has changed is redrawn, so a selection stays.
"use strict";

const REFRESH_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 4000;
const NO_ANSWER = "the service does not answer. This page comes back when it does.";
const NO_TOKEN = "the token is no longer valid. Run `shardpress dashboard`, and open the link.";

const banner = document.getElementById("disconnected");
let lastHeard = new Date();

function patch(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
  } else if (node.tagName !== "FORM") { // someone may be typing in it
    for (const name of node.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    patchChildren(node, wanted);
  }
}

// A child is matched by its id, and one without an id by its order among those of its kind.
function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    const key = child.id || child.nodeName;
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(child);
  }
  const children = [...wanted.childNodes].map((child) => {
    const match = spare.get(child.id || child.nodeName)?.shift();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

// A row that moves loses its selection, though its nodes are the same.
function keepingSelection(change) {
  const selection = getSelection();
  const ends = () => [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
  const before = selection.isCollapsed ? null : ends();
  change();
  if (!before || before.every((value, index) => value === ends()[index])) return;
  const isThere = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  if (isThere(before[0], before[1]) && isThere(before[2], before[3])) selection.setBaseAndExtent(...before);
}

async function refresh() {
  let problem = NO_ANSWER;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    const main = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (main) {
      keepingSelection(() => patch(document.querySelector("main"), main));
      [problem, lastHeard] = ["", new Date()];
    } else if (response.status === 403) {
      problem = NO_TOKEN;
    }
  } catch {
    // The banner says so.
  }
  const text = problem && `Disconnected since ${lastHeard.toLocaleString([], { timeZoneName: "short" })}: ${problem}`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !problem;
  document.body.classList.toggle("disconnected", Boolean(problem));
}

async function keepRefreshing() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    if (!document.hidden) await refresh();
  }
}

keepRefreshing();
