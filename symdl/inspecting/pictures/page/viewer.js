// One graph that can be panned and zoomed. Graphviz has laid it out; this only moves the window on it.

const READABLE = 0.8; // the scale at which a box is shown when it is sought
const LEGIBLE = 0.68; // the least that is chosen for the reader
const TEXT_FROM = 0.22; // below this scale no text can be read, and drawing it would only be slow
const MARGIN = 24;

function union(boxes) {
  const [x, y] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
  const width = Math.max(...boxes.map((box) => box.x + box.width)) - x;
  return { x, y, width, height: Math.max(...boxes.map((box) => box.y + box.height)) - y };
}

class Viewer {
  constructor(pane, onPick) {
    this.frame = pane.querySelector(".frame");
    this.svg = this.frame.querySelector("svg");
    this.map = pane.querySelector(".map");
    this.scene = this.svg.querySelector(".graph");
    for (const name of ["width", "height", "viewBox"]) this.svg.removeAttribute(name);
    for (const extra of this.svg.querySelectorAll("title, .graph > polygon")) extra.remove();
    this.scene.removeAttribute("transform");
    this.bounds = this.scene.getBBox();
    this.parts = new Map([...this.scene.querySelectorAll(":scope > g")].map((g) => [g, g.getBBox()]));
    this.hidden = new Set();
    this.links = this.scene.appendChild(document.createElementNS(this.svg.namespaceURI, "path"));
    this.links.classList.add("links");
    this.scene.append(...this.scene.querySelectorAll(".node")); // over the links
    this.marked = [];
    this.x = this.y = 0;
    this.scale = 1;
    this.listen(onPick);
    pane.querySelector(".fit").onclick = () => this.show(this.bounds, 0);
    pane.querySelector(".widen").onclick = () => {
      pane.classList.toggle("alone");
      this.start(this.first);
    };
    pane.querySelector(".closer").onclick = () => this.zoom(1.5);
    pane.querySelector(".further").onclick = () => this.zoom(1 / 1.5);
    new ResizeObserver(() => this.move()).observe(this.frame);
  }

  listen(onPick) {
    const { frame } = this;
    frame.onpointerdown = (down) => {
      const { x, y } = this;
      let dragged = false;
      frame.setPointerCapture(down.pointerId);
      frame.onpointermove = (event) => {
        const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
        dragged ||= Math.hypot(dx, dy) > 4;
        if (dragged) this.move(x + dx, y + dy);
      };
      frame.onpointerup = frame.onpointercancel = () => {
        frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
        if (!dragged) onPick(down.target.closest(".node, .cluster")?.id);
      };
    };
    frame.onwheel = (event) => {
      event.preventDefault();
      const corner = frame.getBoundingClientRect();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 500)), event.clientX - corner.x, event.clientY - corner.y);
    };
    frame.onkeydown = (event) => {
      const step = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
      const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
      if (step) this.move(this.x + 120 * step[0], this.y + 120 * step[1]);
      if (factor) this.zoom(factor);
    };
    this.map.onpointerdown = this.map.onpointermove = (event) => {
      if (!event.buttons) return;
      const { x, y, width, height } = this.bounds;
      const [across, down] = [event.offsetX / this.map.clientWidth, event.offsetY / this.map.clientHeight];
      this.centre(x + across * width, y + down * height, this.scale);
    };
  }

  scaleToFit({ width, height }) {
    const { clientWidth, clientHeight } = this.frame;
    return Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height, 1.15);
  }

  zoom(factor, aboutX = this.frame.clientWidth / 2, aboutY = this.frame.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, this.scaleToFit(this.bounds) / 2), 4);
    const ratio = scale / this.scale;
    this.move(aboutX - (aboutX - this.x) * ratio, aboutY - (aboutY - this.y) * ratio, scale);
  }

  // As nearly as can be without showing empty space in place of the graph.
  centre(x, y, scale) {
    const offset = (wanted, start, length, room) => {
      const half = Math.min((room / 2 - MARGIN) / scale, length / 2);
      return room / 2 - Math.min(Math.max(wanted, start + half), start + length - half) * scale;
    };
    const { bounds, frame } = this;
    const left = offset(x, bounds.x, bounds.width, frame.clientWidth);
    this.move(left, offset(y, bounds.y, bounds.height, frame.clientHeight), scale);
  }

  show(box, leastScale) {
    this.centre(box.x + box.width / 2, box.y + box.height / 2, Math.max(this.scaleToFit(box), leastScale));
  }

  // All of the graph if it can then be read, or else its beginning.
  start(first) {
    this.first = first;
    if (!first || this.scaleToFit(this.bounds) > LEGIBLE) return this.show(this.bounds, 0);
    const { x, y, width } = this.boxOf(first);
    const solid = [...this.parts].filter(([element, box]) => element.matches(".node") && box.y < y + 1200);
    const top = union(solid.map(([, box]) => box));
    const scale = Math.min(this.scaleToFit({ width: top.width, height: 0 }), 0.88);
    if (scale > LEGIBLE) this.centre(top.x + top.width / 2, y, scale);
    else this.centre(x + width / 2, y, LEGIBLE);
  }

  boxOf(id) {
    return this.parts.get(document.getElementById(id));
  }

  // Brings these into view: all of them if they can then be read, or else the one that far down among them.
  reveal(ids, fraction = 0) {
    const boxes = ids.map((id) => this.boxOf(id)).sort((a, b) => a.y - b.y);
    if (!boxes.length || (this.scale >= TEXT_FROM * 2 && boxes.every((box) => this.holds(box)))) return;
    const one = boxes[Math.min(Math.floor(fraction * boxes.length), boxes.length - 1)];
    const box = this.scaleToFit(union(boxes)) > LEGIBLE ? union(boxes) : one;
    const scale = Math.max(Math.min(this.scaleToFit(box), Math.max(this.scale, READABLE)), LEGIBLE);
    this.centre(box.x + box.width / 2, box.y + box.height / 2, scale);
  }

  get window() {
    const { x, y, scale, frame } = this;
    return { x: -x / scale, y: -y / scale, width: frame.clientWidth / scale, height: frame.clientHeight / scale };
  }

  holds(box) {
    const { x, y, width, height } = this.window;
    return box.x >= x && box.y >= y && box.x + box.width <= x + width && box.y + box.height <= y + height;
  }

  // Replaces the marks. `classes` gives the ids for each class; `links` are pairs of ids to join.
  mark(classes, links = []) {
    for (const [element, name] of this.marked) element.classList.remove(name);
    this.marked = Object.entries(classes).flatMap(([name, ids]) =>
      ids.map((id) => [document.getElementById(id), name]),
    );
    for (const [element, name] of this.marked) element.classList.add(name);
    const curves = links.map((pair) => {
      const [from, to] = pair.map((id) => this.boxOf(id));
      const [x0, y0, x1, y1] = [from.x, from.y + from.height / 2, to.x, to.y + to.height / 2];
      const [side, bend] = [Math.min(x0, x1) - 50, Math.min(40, (y1 - y0) / 2)];
      return `M${x0},${y0} Q${side},${y0} ${side},${y0 + bend} V${y1 - bend} Q${side},${y1} ${x1},${y1}`;
    });
    this.links.setAttribute("d", curves.join(" "));
    this.overview = null;
    this.move();
  }

  move(x = this.x, y = this.y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.pending ||= requestAnimationFrame(() => this.draw());
  }

  // Whatever is outside the window is not displayed, so that a frame costs what is seen, not what there is.
  draw() {
    this.pending = 0;
    const { x, y, width, height } = this.window;
    for (const [element, box] of this.parts) {
      const outside = box.x > x + width || box.y > y + height || box.x + box.width < x || box.y + box.height < y;
      if (outside === this.hidden.has(element)) continue;
      element.style.display = outside ? "none" : "";
      this.hidden[outside ? "add" : "delete"](element);
    }
    this.svg.classList.toggle("far", this.scale < TEXT_FROM);
    this.scene.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
    this.map.hidden = this.holds(this.bounds);
    if (!this.map.hidden) this.drawMap();
  }

  // The whole graph, stretched to a thumbnail, with the marks and the window on it.
  drawMap() {
    const { map, bounds } = this;
    const pen = map.getContext("2d", { willReadFrequently: true });
    const colour = (name) => getComputedStyle(map).getPropertyValue(name);
    const [sx, sy] = [map.width / bounds.width, map.height / bounds.height];
    const place = (box, least) => [
      (box.x - bounds.x) * sx,
      (box.y - bounds.y) * sy,
      Math.max(box.width * sx, least),
      Math.max(box.height * sy, least),
    ];
    if (!this.overview) {
      pen.clearRect(0, 0, map.width, map.height);
      pen.fillStyle = colour("--edge");
      for (const [element, box] of this.parts) if (element.matches(".node")) pen.fillRect(...place(box, 1));
      pen.fillStyle = colour("--accent");
      for (const [element] of this.marked)
        if (element.matches(".node, .kernel")) pen.fillRect(...place(this.parts.get(element), 4));
      this.overview = pen.getImageData(0, 0, map.width, map.height);
    }
    pen.putImageData(this.overview, 0, 0);
    pen.strokeStyle = colour("--ink");
    pen.lineWidth = 2;
    pen.strokeRect(...place(this.window, 4));
  }
}
