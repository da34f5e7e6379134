// The CBCT over the planning CT. The node cuts the planes; this lays one over the other.
import { ask, decode, latestOnly, say, stroke } from "./images.js";

const TARGET_COLOURS = ["#ff5c5c", "#ffb43c", "#4fd8ff", "#b9ff66", "#ff8ce8", "#c0a8ff"];
const ISOCENTRE_COLOUR = "#ffe94a";
const SQUARES = 8;
const KEPT_SLICES = 12;
const MATCH_WORDS = { applied: "applied match", found: "our match", none: "CBCT alone" };

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const minus = (a, b) => a.map((value, n) => value - b[n]);

function tinted(image, colour) {
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  context.globalCompositeOperation = "multiply";
  context.fillStyle = colour;
  context.fillRect(0, 0, image.width, image.height);
  return context.canvas;
}

function overlay(context, { plan, scan }, mode, blend) {
  const size = context.canvas.width;
  const draw = (image) => context.drawImage(image, 0, 0, size, size);
  if (!plan) return draw(scan);
  context.save();
  if (mode === "colour") {
    draw(tinted(plan, "#f0f"));
    context.globalCompositeOperation = "lighter";
    draw(tinted(scan, "#0f0"));
  } else if (mode === "checkerboard") {
    draw(plan);
    const side = size / SQUARES;
    context.beginPath();
    for (let row = 0; row < SQUARES; row++) {
      for (let column = (row + (blend < 0.5)) % 2; column < SQUARES; column += 2) {
        context.rect(column * side, row * side, side, side);
      }
    }
    context.clip();
    draw(scan);
  } else {
    draw(plan);
    context.globalAlpha = blend;
    draw(scan);
  }
  context.restore();
}

class Plane {
  constructor(viewer, figure) {
    Object.assign(this, { viewer, figure, name: figure.dataset.plane, recent: new Map() });
    [this.right, this.down, this.axis] = JSON.parse(figure.dataset.axes);
    this.canvas = figure.querySelector("canvas");
    this.slider = figure.querySelector("input");
    this.load = latestOnly(() => this.fetch());
    this.slider.addEventListener("input", () => this.slide());
    this.canvas.addEventListener("click", (event) => this.pick(event));
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  // The slider counts slices from the isocentre, so that one of them passes through it.
  reset() {
    const { home_mm, low_mm, high_mm, step_mm } = this.viewer.scene;
    const slices = (point) => Math.round(minus(point, home_mm)[this.axis] / step_mm[this.axis]);
    this.slider.min = Math.min(slices(low_mm), 0);
    this.slider.max = Math.max(slices(high_mm), 0);
    this.slider.value = slices(this.viewer.point);
    this.direction = 0; // of scrolling, in which slices are fetched ahead
  }

  slide() {
    if (!this.viewer.scene) return;
    const { home_mm, step_mm } = this.viewer.scene;
    const at = home_mm[this.axis] + this.slider.value * step_mm[this.axis];
    const steps = Math.round((at - this.viewer.point[this.axis]) / step_mm[this.axis]);
    this.direction = Math.abs(steps) === 1 ? steps : 0;
    this.viewer.point[this.axis] = at;
    this.load();
  }

  wheel(event) {
    if (!this.shown || !event.deltaY) return;
    event.preventDefault();
    this.slider.stepUp(-Math.sign(event.deltaY));
    this.slide();
  }

  pick(event) {
    if (!this.shown) return;
    const { centre, width } = this.shown;
    const across = (event.offsetX / this.canvas.clientWidth - 0.5) * width;
    const down = (event.offsetY / this.canvas.clientHeight - 0.5) * width;
    this.viewer.moveTo(centre.map((mm, n) => mm + across * this.right[n] + down * this.down[n]));
  }

  // The slice `ahead` steps from the present one, from the last few that were asked for if it can.
  slice(ahead) {
    const { scene, point, middle, tools } = this.viewer;
    const at = point[this.axis] + ahead * scene.step_mm[this.axis];
    const centre = middle.map((mm, n) => (n === this.axis ? at : mm));
    const width = scene.width_mm / tools.zoom.value;
    const match = scene.matches.length ? tools.match.value : "none";
    const [x_mm, y_mm, z_mm] = centre.map((mm) => mm.toFixed(3));
    const query = { plane: this.name, x_mm, y_mm, z_mm, width_mm: width, match };
    const url = `${scene.url}/slice?${new URLSearchParams({ ...query, window: tools.window.value })}`;
    if (!this.recent.has(url)) {
      const coming = ask(url).then(async (answer) => {
        const [plan, scan] = await Promise.all([answer.plan, answer.scan].map(decode));
        return { plan, scan, outlines: answer.outlines, centre, width, match };
      });
      coming.catch(() => this.recent.delete(url));
      this.recent.set(url, coming);
      if (this.recent.size > KEPT_SLICES) this.recent.delete(this.recent.keys().next().value);
    }
    return this.recent.get(url);
  }

  async fetch() {
    const { scene, element } = this.viewer;
    if (!scene) return;
    try {
      const shown = await this.slice(0);
      if (scene !== this.viewer.scene) return;
      this.shown = shown;
      say(element, scene.notes.join(" "));
      for (const ahead of [1, 2]) this.slice(ahead * this.direction);
    } catch (error) {
      this.shown = null; // an old slice must not stand in for the one that was asked for
      say(element, error.message);
    }
    this.viewer.draw();
  }

  draw() {
    const context = this.canvas.getContext("2d");
    const caption = this.figure.querySelector("figcaption span");
    const size = Math.round(this.canvas.clientWidth * devicePixelRatio);
    if (size && size !== this.canvas.width) this.canvas.width = this.canvas.height = size;
    context.clearRect(0, 0, size, size);
    caption.textContent = "";
    if (!this.shown) return;
    const { scene, point, tools } = this.viewer;
    const { centre, width, outlines, match } = this.shown;
    const place = (mm) => [this.right, this.down].map((d) => dot(minus(mm, centre), d) / width + 0.5);
    overlay(context, this.shown, tools.mode.value, Number(tools.blend.value));

    const [x, y] = place(point);
    for (const edge of [0, 0.975]) {
      stroke(context, [[x, edge], [x, edge + 0.025]], "#7ab8f5");
      stroke(context, [[edge, y], [edge + 0.025, y]], "#7ab8f5");
    }
    if (tools.contours.checked) {
      outlines.forEach((rings, n) => {
        for (const ring of rings) stroke(context, ring, TARGET_COLOURS[n % TARGET_COLOURS.length]);
      });
    }
    const offset = centre[this.axis] - scene.home_mm[this.axis];
    if (scene.has_isocentre) {
      const [a, b] = place(scene.home_mm);
      const dashes = Math.abs(offset) < 0.01 ? [] : [1, 2];
      stroke(context, [[a - 0.025, b], [a + 0.025, b]], ISOCENTRE_COLOUR, dashes);
      stroke(context, [[a, b - 0.025], [a, b + 0.025]], ISOCENTRE_COLOUR, dashes);
    }
    const side = ["RL", "AP", "IS"][this.axis][Number(offset > 0)];
    const at = scene.has_isocentre ? "isocentre" : "middle";
    const where = Math.abs(offset) < 0.01 ? at : `${Math.abs(offset).toFixed(1)} mm ${side}`;
    caption.textContent = `· ${where} · ${MATCH_WORDS[match]}`;
    this.slider.ariaValueText = where;
  }
}

class Viewer {
  constructor(element) {
    const form = element.querySelector("form");
    Object.assign(this, { element, tools: form.elements, scene: null });
    this.planes = [...element.querySelectorAll("figure")].map((f) => new Plane(this, f));
    this.tools.home.addEventListener("click", () => this.scene && this.moveTo(this.scene.home_mm));
    new ResizeObserver(() => this.draw()).observe(this.planes[0].figure);
    form.addEventListener("input", ({ target }) => {
      if (target.name === "scan") this.open();
      else if (target.name === "large") this.element.dataset.large = target.value;
      else if (!this.scene) return;
      else if (["mode", "blend", "contours"].includes(target.name)) this.draw();
      else this.moveTo(this.point);
    });
  }

  async open() {
    const url = this.tools.scan.value;
    this.scene = null;
    for (const plane of this.planes) plane.shown = null;
    this.draw();
    say(this.element, "Loading the scans…");
    try {
      const scene = await ask(url);
      if (url !== this.tools.scan.value) return;
      this.scene = { ...scene, url };
    } catch (error) {
      return say(this.element, error.message);
    }
    for (const option of this.tools.match) {
      option.disabled = !this.scene.matches.includes(option.value);
      option.checked = option.value === this.scene.matches[0];
    }
    await this.moveTo(this.scene.home_mm);
  }

  moveTo(point) {
    this.point = [...point];
    this.middle = [...(this.tools.zoom.value === "1" ? this.scene.middle_mm : point)];
    for (const plane of this.planes) plane.reset();
    return Promise.all(this.planes.map((plane) => plane.load()));
  }

  draw() {
    for (const plane of this.planes) plane.draw();
    const keys = (this.scene?.targets ?? []).map((name, n) => {
      return [`▬ ${name}`, TARGET_COLOURS[n % TARGET_COLOURS.length]];
    });
    if (this.scene?.has_isocentre) keys.push(["✛ isocentre", ISOCENTRE_COLOUR]);
    if (this.scene?.matches.length && this.tools.mode.value === "colour") {
      keys.push(["magenta: planning CT", "#ff8cff"], ["green: CBCT", "#7dff7d"]);
    }
    const spans = keys.map(([words, colour]) => {
      const span = Object.assign(document.createElement("span"), { textContent: words });
      span.style.color = colour;
      return span;
    });
    this.element.querySelector(".legend").replaceChildren(...spans);
  }
}

const element = document.getElementById("viewer");
if (element) {
  await new Viewer(element).open();
  // The node reads the next fraction's scans while this one is looked at.
  if (element.dataset.next) ask(element.dataset.next).catch(() => {});
}
