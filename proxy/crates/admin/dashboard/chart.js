// A time series in SVG, with a headline and a legend. The pointer or the arrow keys pick the moment
// that those two describe; otherwise it is the latest.

import { byId, fill, repeat } from "./dom.js";

const MARGIN = { left: 52, right: 4, top: 8, bottom: 18 };
/** How far back a chart reaches, and so how long anything is remembered. */
export const HISTORY_SECONDS = 600;
/** The time axis grows through these, in seconds, as the history does. */
const SPANS = [60, 120, 240, HISTORY_SECONDS];

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [attribute, value] of Object.entries(attributes)) element.setAttribute(attribute, value);
  element.textContent = text;
  return element;
}

/** An axis from zero to a round number of some power of `base`. */
export const linear = (base) => (values) => {
  const most = Math.max(2, ...values);
  const unit = base ** Math.floor(Math.log(most) / Math.log(base));
  const decade = unit * 10 ** Math.floor(Math.log10(most / unit));
  const round = [1, 2, 3, 4, 6, 8, 10].map((step) => step * decade).find((it) => it >= most);
  const top = round >= 1000 * unit && most <= base * unit ? base * unit : round;
  return { ticks: [0, top / 2, top], share: (value) => value / top };
};

/** An axis of whole decades, for durations. */
export function logarithmic(values) {
  const powers = values.length ? values.map(Math.log10) : [-3];
  const low = Math.floor(Math.min(...powers));
  const decades = 2 * Math.max(1, Math.ceil((Math.max(...powers) - low) / 2));
  const ticks = [0, decades / 2, decades].map((power) => 10 ** (low + power));
  return { ticks, share: (value) => (Math.log10(value) - low) / decades };
}

/** The series of one field of each point. */
export const line = (label, color, field) => ({ label, color, of: (point) => point[field] });

/** Splits the points where a value is missing, so that a gap is drawn as a gap. */
function runs(points, valueOf) {
  const found = [[]];
  for (const point of points) {
    if (Number.isFinite(valueOf(point))) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((run) => run.length);
}

export class Chart {
  #points = [];
  #series = [];
  #picked = null;

  /** `format` writes a value, `tick` an axis label, and `headline(point)` gives `{value, note}`. */
  constructor(id, options) {
    this.options = options;
    this.card = byId(id);
    this.card.append(byId("chart").content.cloneNode(true));
    this.plot = this.card.querySelector(".plot");
    const title = this.card.querySelector("h2, h3").textContent;
    this.plot.setAttribute("aria-label", `${title}, over time. The arrow keys pick a moment.`);
    this.plot.addEventListener("pointermove", (event) => this.#point(event));
    this.plot.addEventListener("keydown", (event) => this.#step(event));
    for (const type of ["pointerleave", "blur"]) this.plot.addEventListener(type, () => this.#pick(null));
    new ResizeObserver(() => this.#draw()).observe(this.plot);
  }

  /** Points have a `time` in seconds. A series is `{label, color, of(point)}`. */
  show(points, series) {
    [this.#points, this.#series] = [points, series];
    if (!points.includes(this.#picked)) this.#picked = null;
    this.#draw();
  }

  #pick(point) {
    this.#picked = point;
    this.#draw();
  }

  #point(event) {
    const [x, at] = [this.#x(), event.clientX - this.plot.getBoundingClientRect().left];
    this.#pick(this.#points.find((point) => x(point) >= at) ?? null);
  }

  #step(event) {
    const last = this.#points.length - 1;
    const at = this.#picked ? this.#points.indexOf(this.#picked) : last;
    const to = { ArrowLeft: Math.max(0, at - 1), ArrowRight: at + 1, Home: 0, End: last + 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    this.#pick(this.#points[to] ?? null);
    this.card.querySelector(".headline").ariaLive = this.#picked ? "polite" : "off";
  }

  #span() {
    const covered = this.#points.at(-1)?.time - this.#points[0]?.time;
    return SPANS.find((span) => span >= covered) ?? HISTORY_SECONDS;
  }

  #x() {
    const [right, span, now] = [this.plot.clientWidth - MARGIN.right, this.#span(), this.#points.at(-1)?.time];
    return (point) => right - ((now - point.time) / span) * (right - MARGIN.left);
  }

  #draw() {
    if (!this.#points.length) return;
    const { stacked, scale, tick } = this.options;
    const [right, bottom] = [this.plot.clientWidth - MARGIN.right, this.plot.clientHeight - MARGIN.bottom];
    const layers = this.#series.map(({ color, of }, index, all) => {
      const under = stacked ? all.slice(0, index) : [];
      const floor = (point) => under.reduce((total, series) => total + series.of(point), 0);
      return { color, floor, top: (point) => floor(point) + of(point) };
    });
    const axis = scale(layers.flatMap(({ top }) => this.#points.map(top)).filter(Number.isFinite));
    const [x, y] = [this.#x(), (value) => bottom - axis.share(value) * (bottom - MARGIN.top)];
    const trace = (run, of) => run.map((point) => `${x(point).toFixed(1)},${y(of(point)).toFixed(1)}`);
    const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);

    const shapes = axis.ticks.flatMap((value) => [
      shape("path", { class: "grid", d: `M${MARGIN.left},${y(value)}H${right}` }),
      label(tick(value), MARGIN.left - 6, y(value) + 3.5, "end"),
    ]);
    shapes.push(label(`${this.#span() / 60} min ago`, MARGIN.left, bottom + 14, "start"));
    shapes.push(label("now", right, bottom + 14, "end"));
    for (const { color, floor, top } of layers) {
      const outline = (run) => (stacked ? `M${trace(run, top)} ${trace(run, floor).reverse()}z` : `M${trace(run, top)}h0`);
      const d = runs(this.#points, top).map(outline).join("");
      shapes.push(shape("path", { class: `${stacked ? "area" : "line"} ${color}`, d }));
    }
    if (this.#picked) shapes.push(shape("path", { class: "cursor", d: `M${x(this.#picked)},0V${bottom}` }));
    this.plot.replaceChildren(...shapes);
    this.#describe(this.#picked ?? this.#points.at(-1));
  }

  #describe(point) {
    const { value, note } = this.options.headline(point);
    const when = this.#picked ? `At ${new Date(point.time * 1000).toLocaleTimeString()}: ` : "";
    fill(this.card.querySelector(".headline"), { value, note: when + note });
    repeat(this.card.querySelector(".legend"), "legend-entry", this.#series, ({ label }) => label, (entry, series) => {
      entry.className = series.color;
      fill(entry, { label: series.label, value: this.options.format(series.of(point)) });
    });
  }
}
