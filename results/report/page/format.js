// Quantities as core/units.cpp writes them: three significant digits and decimal prefixes.

const compareText = new Intl.Collator('en', {numeric: true}).compare;

function withPrefix(value, prefixes, unit) {
  let step = 0;
  for (; step + 1 < prefixes.length && Math.abs(value) >= 999.5; ++step) value /= 1000;
  const size = Math.abs(value);
  return `${value.toFixed(size === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2)} ${prefixes[step]}${unit}`;
}

function formatQuantity(value, unit) {
  return value === null ? '-' : withPrefix(value, ['', 'k', 'M', 'G', 'T', 'P'], unit);
}

function formatSeconds(seconds) { return seconds === null ? '-' : withPrefix(seconds * 1e9, ['n', 'u', 'm', ''], 's'); }

function formatPercent(fraction) { return `${(fraction * 100).toFixed(Math.abs(fraction) < 0.1 ? 1 : 0)}%`; }

/** A ratio as a signed whole percentage. */
function formatChange(ratio) {
  const percent = Math.round(ratio * 100 - 100);
  return `${percent > 0 ? '+' : percent < 0 ? '−' : ''}${Math.abs(percent)}%`;
}

/** Message sizes are powers of two. */
function formatSize(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** step).toPrecision(3))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][step]}`;
}

function counted(count, noun) { return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`; }

function listSome(names, most) {
  return names.slice(0, most).join(', ') + (names.length > most ? ` and ${names.length - most} more` : '');
}
