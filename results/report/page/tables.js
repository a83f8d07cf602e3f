// Sorting, filtering and paging. Only the rows on show are in the document, so a table may have a million.

/**
 * `rows` has `count`, `draw(row)`, `text(row)` in lower case, and `key(row, column)`: a number, a string, or null for
 * what goes last.
 */
function makeInteractive(table, rows, {pageSize, printsAll}) {
  const kFewestToFilter = 8;
  const kMostPrinted = 2000;
  let order = Array.from({length: rows.count}, (unused, row) => row);
  let matching = order;
  let limit = pageSize;
  const filter =
      html('input', {type: 'search', placeholder: 'Filter by any words', 'aria-label': 'Filter', input: applyFilter});
  const status = html('p', {class: 'explanation count', role: 'status'});
  const more = html('button', {type: 'button', click: () => show(limit *= 4)}, 'Show more');

  function show(count) {
    table.tBodies[0].replaceChildren(fill(new DocumentFragment(), {}, matching.slice(0, count).map(rows.draw)));
    const shown = Math.min(count, matching.length);
    const filtered = matching.length < rows.count ? ` that match, of ${rows.count.toLocaleString('en')}` : '';
    status.replaceChildren(
        shown < rows.count ? `${shown} of ${counted(matching.length, 'row')}${filtered}. ` : '',
        shown < matching.length ? more : '');
  }

  function applyFilter() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    matching = words.length === 0 ? order : order.filter((row) => {
      const text = rows.text(row);
      return words.every((word) => text.includes(word));
    });
    show(limit = pageSize);
  }

  function sortBy(header) {
    const direction = header.getAttribute('aria-sort') === 'ascending' ? -1 : 1;
    for (const other of header.parentNode.cells) other.removeAttribute('aria-sort');
    header.setAttribute('aria-sort', direction > 0 ? 'ascending' : 'descending');
    const keys = Array.from({length: rows.count}, (unused, row) => rows.key(row, header.cellIndex));
    // Collating is slow, so each distinct text is given its place once.
    const texts = [...new Set(keys.filter((key) => typeof key === 'string'))].sort(compareText);
    const places = new Map(texts.map((text, place) => [text, place]));
    const numbers = keys.map((key) => key === null ? Number.MAX_VALUE : direction * (places.get(key) ?? key));
    order = order.sort((first, second) => numbers[first] - numbers[second]);
    applyFilter();
  }

  for (const header of table.tHead.rows[0].cells) {
    header.replaceChildren(html('button', {type: 'button', click: () => sortBy(header)}, header.textContent));
  }
  if (rows.count >= kFewestToFilter) table.parentNode.before(html('p', {class: 'controls'}, filter));
  table.parentNode.after(status);
  if (printsAll) {
    addEventListener('beforeprint', () => show(kMostPrinted));
    addEventListener('afterprint', () => show(limit));
  }
  show(limit);
}

/** A table that the page came with. */
function enhanceTable(table) {
  const elements = [...table.tBodies[0].rows];
  if (elements.length < 2) return;
  const texts = elements.map((row) => [...row.cells].map((cell) => cell.textContent).join(' ').toLowerCase());
  const key = (row, column) => {
    const cell = elements[row].cells[column];
    if ('order' in cell.dataset) return Number(cell.dataset.order);
    return ['', '-'].includes(cell.textContent) ? null : cell.textContent;
  };
  const rows = {count: elements.length, draw: (row) => elements[row], text: (row) => texts[row], key};
  makeInteractive(table, rows, {pageSize: table.closest('#answer') ? 20 : 100, printsAll: true});
}

/** A column has a `name`, a `key(row)`, and if that is a number a `format(key, row)`. */
function dataTable(columns, count, text) {
  const classOf = (column) => ({class: column.format ? 'number' : null});
  const drawCell = (column, row) =>
      html('td', classOf(column), column.format ? column.format(column.key(row), row) : column.key(row) ?? '');
  const table = html(
      'table', {}, html('thead', {}, html('tr', {}, columns.map((column) => html('th', classOf(column), column.name)))),
      html('tbody'));
  const holder = html('div', {}, html('div', {class: 'table'}, table));
  const draw = (row) => html('tr', {}, columns.map((column) => drawCell(column, row)));
  makeInteractive(table, {count, draw, text, key: (row, column) => columns[column].key(row)}, {pageSize: 25});
  return holder;
}
