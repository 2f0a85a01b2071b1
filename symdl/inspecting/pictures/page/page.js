// The panel, the selection and the search. Users' text goes in as text; only Pygments' output goes in as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const { boxes, kernels, lines } = data;
const BATCH = 100; // rows that a list shows at a time
const HINT =
  "Click a kernel for its code, or a box for all its edges: long ones are not drawn until then. " +
  "Drag to pan, and scroll to zoom.";
const byId = (id) => document.getElementById(id);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const place = (line) => `${line.file}:${line.number}`;
const own = kernels.filter((kernel) => kernel.language === data.language);
const total = own.reduce((sum, kernel) => sum + kernel.seconds, 0);
const slowest = own.reduce((most, kernel) => Math.max(most, kernel.seconds), 0);
const percent = ({ seconds }) => `${((100 * seconds) / total).toFixed(1)}%`;

// make("b.large", {title}, "text", child): strings become text nodes.
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter(Boolean));
  return element;
}

function list(items, render, from = 0) {
  const rest = items.length - from - BATCH;
  const more = rest > 0 && make("button.more", `Show more (${rest} left)`);
  if (more) more.onclick = () => more.replaceWith(list(items, render, from + BATCH));
  return make("div", items.slice(from, from + BATCH).map(render), more);
}

const section = (title, items, render) => (items.length ? [make("h4", title), list(items, render)] : []);

function openTab(name) {
  for (const button of document.querySelectorAll("nav button")) {
    button.classList.toggle("active", button.dataset.tab === name);
    byId(button.dataset.tab).hidden = button.dataset.tab !== name;
  }
}

function describe(...parts) {
  byId("selection").replaceChildren(make("div", ...parts));
  openTab("selection");
  byId("selection").scrollTop = 0;
}

// ---- Marks on the graphs. An id begins with the name of its graph.

const viewers = {};
const inGraph = (name, ids) => ids.filter((id) => id.startsWith(name));
let found = [];
let selection = {};

function mark(changed = selection) {
  selection = changed;
  const { picked = [], related = [], links = [] } = selection;
  for (const [name, viewer] of Object.entries(viewers)) {
    const classes = { found: inGraph(name, found), related: inGraph(name, related), picked: inGraph(name, picked) };
    viewer.mark(
      classes,
      links.filter(([from]) => from.startsWith(name)),
    );
  }
}

// Marks what is picked and, in each graph that has none of it, all that came from the same lines,
// or from their gradient if that is what was picked.
function select(picked, lineNumbers, edges = []) {
  const halves = picked.flatMap((id) => kernelOfGroup.get(id)?.boxes ?? id).map((id) => boxes[id].gradient);
  const isSameHalf = (id) => !halves.length || halves.includes(boxes[id].gradient);
  const alike = [...new Set(lineNumbers.flatMap((n) => lines[n].boxes))].filter(isSameHalf);
  const related = [];
  const others = [];
  let fraction = 0; // a line in a Python loop made many boxes: both graphs show about the same one
  for (const [name, viewer] of Object.entries(viewers)) {
    const [here, siblings] = [inGraph(name, picked), inGraph(name, alike)];
    if (here.length) {
      viewer.reveal(here);
      fraction = siblings.filter((id) => viewer.boxOf(id).y < viewer.boxOf(here[0]).y).length / (siblings.length || 1);
    } else {
      related.push(...siblings);
      others.push([viewer, siblings]);
    }
  }
  for (const [viewer, siblings] of others) viewer.reveal(siblings, fraction);
  const drawn = edges.map((ends) => ends.join("-")).filter(byId);
  mark({ picked: [...picked, ...drawn], related, links: edges.filter((ends) => !byId(ends.join("-"))) });
  for (const row of byId("source").querySelectorAll("button"))
    row.classList.toggle("active", lineNumbers.includes(+row.value));
}

// ---- Rows that lead somewhere

const highlighted = (selector, markup) => make(selector, { innerHTML: markup });

function lineRow(n, isGradient) {
  return make(
    "button.row",
    { onclick: () => select([], [n]) },
    make("small", place(lines[n])),
    highlighted("code.wide", lines[n].markup.trim()),
    isGradient && make("span.badge", "gradient"),
  );
}

function boxRow(id) {
  return make(
    "button.row",
    { onclick: () => pickBox(id) },
    make("code.wide", boxes[id].text),
    make("small", boxes[id].type),
  );
}

// A bar behind the row for a kernel's or a line's part of the time.
function withShare(row, timed) {
  if (!timed.seconds) return row;
  row.append(make("small.share", percent(timed)));
  row.classList.add("timed");
  row.style.setProperty("--share", percent(timed));
  return row;
}

function kernelRow(kernel) {
  const row = make("button.row", { onclick: () => pickKernel(kernel) }, make("code", kernel.name));
  row.append(make("small.wide", kernel.summary));
  if (kernel.seconds)
    row.append(make("span", kernel.figures[0][0]), make("small", `× ${kernel.runs.toLocaleString("en")}`));
  return withShare(row, kernel);
}

// ---- The selection

function pickBox(id) {
  const box = boxes[id];
  select([id], box.lines, [...box.operands.map((other) => [other, id]), ...box.readers.map((other) => [id, other])]);
  const facts = [...section("Operands", box.operands, boxRow), ...section("Read by", box.readers, boxRow)];
  const heading = [make("h3", box.text), make("code.faint", box.type)];
  const [kernel, ...others] = box.kernels.map((n) => kernels[n]);
  if (!kernel)
    return describe(
      heading,
      section("Your lines", box.lines, (n) => lineRow(n, box.gradient)),
      facts,
    );
  describe(
    kernelFacts(kernel),
    make("h4", "The operation"),
    boxRow(id),
    section("Also computed in", others, kernelRow),
    facts,
  );
}

function pickKernel(kernel) {
  select(kernel.groups.length ? kernel.groups : kernel.boxes, kernel.lines);
  describe(kernelFacts(kernel), section("Operations", kernel.boxes, boxRow));
}

let language = data.language;

function unpacked(packed) {
  const pre = make("pre");
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  new Response(stream).text().then((markup) => (pre.innerHTML = markup));
  return pre;
}

function code(kernel) {
  const listing = make("div.code");
  const buttons = ["C", "CUDA"].map((name) => make("button", { onclick: () => show(name) }, name));
  function show(name) {
    language = name;
    for (const button of buttons) button.classList.toggle("active", button.textContent === name);
    const shown = name === kernel.language ? [kernel] : kernel.twins.map((n) => kernels[n]);
    const render = (each) => make("div", each !== kernel && kernelNote(each), unpacked(data.sources[each.source]));
    listing.replaceChildren(shown.length ? list(shown, render) : make("p.faint", `No ${name} kernel does this work.`));
  }
  show(language);
  return [make("div.switch", buttons), listing];
}

const kernelNote = (kernel) => make("p.faint", make("code", kernel.name), ` computes ${kernel.summary}`);

function kernelFacts(kernel) {
  const figures = kernel.seconds ? [...kernel.figures, [percent(kernel), "of all kernels"]] : [];
  const row = (cells) =>
    make(
      "tr",
      cells.map((cell) => make("td", cell)),
    );
  return [
    make("h3", kernel.name),
    make("div.faint", kernel.summary),
    make(
      "div.figures",
      figures.map(([value, what]) => make("div", make("b", value), make("small", what))),
    ),
    ...section("Your lines", kernel.lines, (n) => lineRow(n, kernel.gradients.includes(n))),
    ...(kernel.buffers.length ? [make("h4", "Buffers"), make("table", kernel.buffers.map(row))] : []),
    ...(kernel.python ? [] : code(kernel)),
  ];
}

const kernelOfGroup = new Map(own.flatMap((kernel) => kernel.groups.map((id) => [id, kernel])));

function pick(id) {
  if (!id) return select([], []);
  if (kernelOfGroup.has(id)) return pickKernel(kernelOfGroup.get(id));
  pickBox(data.loops[id] ?? id);
}

// ---- The tabs

function kernelsTab() {
  const ordered = own.toSorted((a, b) => b.seconds - a.seconds);
  const order = total ? "The slowest first." : "In running order. For their times, call with profile=True first.";
  return [
    make("p.faint", own.length ? order : "This function runs no kernels."),
    list(ordered, kernelRow),
    make("p.hint", HINT),
  ];
}

function ruleCard(rule) {
  const firing = ({ before, after, where, line }) =>
    make(
      "button.firing",
      { onclick: () => select([], [line]) },
      make("small", place(lines[line])),
      make("code.before", before),
      make("code.after", after),
      where.map((text) => make("code.faint", text)),
    );
  const summary = make(
    "summary",
    make("code", rule.name),
    make("span.badge", rule.group),
    make("span.count", `× ${rule.firings.length}`),
    make("p", rule.reason),
  );
  return make("details.rule", { open: !rule.minor && rule.firings.length <= 3 }, summary, list(rule.firings, firing));
}

const firings = (rules) => rules.reduce((sum, rule) => sum + rule.firings.length, 0);

function rewritesTab() {
  const minor = data.rules.filter((rule) => rule.minor);
  const summary = make("summary", `${counted(firings(minor), "rewrite")} of shapes and constants`);
  return [
    !data.rules.length && make("p.faint", "No rule fired."),
    ...data.rules.filter((rule) => !rule.minor).map(ruleCard),
    minor.length && make("details.minor", summary, minor.map(ruleCard)),
  ];
}

function sourceTab() {
  const rows = lines.flatMap((line, n) => {
    const before = lines[n - 1];
    const opening =
      before?.source !== line.source ? make("h4.file", line.file) : before.number + 1 < line.number && make("div.gap");
    const row = line.boxes.length
      ? make("button.row", { value: n, onclick: () => select([], [n]) })
      : make("div.row.context");
    row.append(make("code.faint.number", `${line.number}`), highlighted("code.wide", line.markup));
    return [opening, withShare(row, line)];
  });
  return [make("p.faint", "Click a line to see what it became."), ...rows];
}

// ---- Search

const searchable = [
  ...[...kernelOfGroup].map(([id, kernel]) => [id, kernel.name]),
  ...Object.entries(boxes).map(([id, box]) => [id, `${box.text} ${box.type} ${box.lines.map((n) => place(lines[n]))}`]),
].map(([id, text]) => [id, text.toLowerCase()]);
let current = -1;

function search() {
  const query = byId("search").value.trim().toLowerCase();
  found = query ? searchable.filter(([, text]) => text.includes(query)).map(([id]) => id) : [];
  current = -1;
  byId("matches").value = query ? `${found.length} found` : "";
  mark();
  for (const [name, viewer] of Object.entries(viewers)) viewer.reveal(inGraph(name, found));
}

function nextMatch(backwards) {
  if (!found.length) return;
  current = backwards ? (current > 0 ? current : found.length) - 1 : (current + 1) % found.length;
  byId("matches").value = `${current + 1} of ${found.length}`;
  pick(found[current]);
}

// ---- Start

for (const each of [...lines, ...own]) each.boxes = [];
for (const line of lines) line.seconds = 0;
for (const kernel of own) for (const [n, share] of kernel.shares) lines[n].seconds += share * kernel.seconds;
for (const box of Object.values(boxes)) box.readers = [];
for (const [id, box] of Object.entries(boxes)) {
  for (const n of box.lines) lines[n].boxes.push(id);
  for (const n of box.kernels) kernels[n].boxes.push(id);
  for (const operand of box.operands) boxes[operand].readers.push(id);
}
for (const [id, kernel] of kernelOfGroup) {
  byId(id).classList.toggle("timed", total > 0);
  if (total) byId(id).style.setProperty("--heat", `${(42 * kernel.seconds) / slowest}%`);
}
for (const name of ["written", "optimized"]) {
  const ids = inGraph(name, Object.keys(boxes));
  const operations = ids.filter((id) => boxes[id].computed);
  byId(name).append(byId("controls").content.cloneNode(true));
  byId(name).querySelector("small").append(counted(operations.length, "operation"));
  viewers[name] = new Viewer(byId(name), pick);
  viewers[name].start(operations[0]);
}
const calls = own.filter((kernel) => kernel.python).length;
const facts = [counted(own.length - calls, `${data.language} kernel`), counted(firings(data.rules), "rewrite")];
if (calls) facts.splice(1, 0, counted(calls, "Python call"));
if (data.interpreted) facts.push("interpreted: it uses none of these kernels");
byId("facts").append(...facts.map((fact) => make("span", fact)));
byId("kernels").append(make("div", kernelsTab()));
byId("rewrites").append(make("div", rewritesTab()));
byId("source").append(make("div", sourceTab()));
byId("selection").append(make("p.hint", HINT));
openTab("kernels");

for (const button of document.querySelectorAll("nav button")) button.onclick = () => openTab(button.dataset.tab);
byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") nextMatch(event.shiftKey);
};
document.onkeydown = (event) => {
  if (event.key === "Escape") pick();
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").select();
  }
};
byId("divider").onpointerdown = (event) => {
  event.preventDefault();
  event.target.setPointerCapture(event.pointerId);
};
byId("divider").onpointermove = (event) => {
  if (event.target.hasPointerCapture(event.pointerId))
    document.querySelector("aside").style.width = `${innerWidth - event.clientX}px`;
};
