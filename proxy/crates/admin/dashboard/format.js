// Numbers as people read them. One that is missing is a dash.

const exact = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

function inUnits(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return `${rounded.format(value)} ${units[unit]}`;
}

export const count = orDash(exact.format);
export const compact = orDash(short.format);
export const percent = orDash((share) => `${(100 * share).toFixed(1)}%`);
export const decimal = orDash((value) => (Math.abs(value) < 1e6 ? value.toFixed(3) : value.toExponential(2)));
export const bytes = orDash((value) => inUnits(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]));
export const seconds = orDash((value) => inUnits(value * 1e6, 1000, ["µs", "ms", "s"]));
export const perSecond = (format) => orDash((value) => `${format(value)}/s`);

export function params(values) {
  return Object.entries(values ?? {}).map(([name, value]) => `${name}=${value}`).join(", ");
}
