// Text reaches the page only as text nodes and attribute values, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') {
      node.addEventListener(name, value);
    } else if (value !== null) {
      node.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== false) node.append(child);
  }
  return node;
}

/** A function among the attributes listens to the event of that name. */
function html(tag, attributes = {}, ...children) { return fill(document.createElement(tag), attributes, children); }

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

function marksOf(words) { return words.map((word) => [' ', html('mark', {}, word)]); }

function section(title, explanation, ...content) {
  return html('section', {}, html('h2', {}, title), html('p', {class: 'explanation'}, explanation), content);
}

function legend(items) {
  return html('p', {class: 'legend'}, items.map(([sample, text]) => html('span', {}, sample, ' ', text)));
}

/** One of the choices on screen. On paper, the first few that are flagged as well. */
function picker(label, choices, draw) {
  const kMostPrinted = 4;
  const shown = html('div', {}, draw(choices[0]));
  const printed = html('div', {class: 'paper-only'});
  const select = html(
      'select', {change: () => shown.replaceChildren(draw(choices[select.selectedIndex]))},
      choices.map((choice) => html('option', {}, (choice.isFlagged ? '⚠ ' : '') + choice.label)));
  addEventListener('beforeprint', () => {
    const others = choices.filter((choice, i) => choice.isFlagged && i !== select.selectedIndex);
    printed.replaceChildren(...others.slice(0, kMostPrinted - 1).map(draw));
  });
  return [choices.length > 1 && html('label', {class: 'controls'}, label, ' ', select), shown, printed];
}

/** The first few of many, and a button for more. */
function gallery(items, step, draw, className) {
  const shown = html('div', {class: className});
  const button = html('button', {type: 'button', click: showMore});
  const rest = html('p', {class: 'explanation'});
  let count = 0;
  function showMore() {
    shown.append(...items.slice(count, count += step).map(draw));
    button.textContent = 'Show more';
    rest.replaceChildren(...(count < items.length ? [`${count} of ${items.length} are shown. `, button] : []));
  }
  showMore();
  return [shown, rest];
}
