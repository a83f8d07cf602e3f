// The tables that are too long for paper: every record, and every rank.

function recordsSection(run) {
  const owners = [];
  const places = [];
  for (const series of run.series) {
    series.median = spreadOf(series.rates)?.median;
    series.words = `${series.label} ${series.marks.join(' ')}`.toLowerCase();
    series.groups.forEach((group, place) => owners.push(series) && places.push(place));
  }
  if (owners.length === 0) return null;
  const field = (row, name) => owners[row][name][places[row]];
  const hosts = run.hostsOfGroup.map((names) => listSome(names, 3));
  const ranks = run.groups.map((group) => listSome(group, 4));
  const groupWords = run.groups.map((group, i) => `${run.hostsOfGroup[i].join(' ')} ${ranks[i]}`.toLowerCase());
  const statusOf = (row) => {
    const reason = run.reasons[field(row, 'reasons')];
    return kStatuses[field(row, 'statuses')] + (reason ? `: ${reason}` : '');
  };
  const ratioOf = (row) =>
      field(row, 'rates') !== null && owners[row].median > 0 ? field(row, 'rates') / owners[row].median : null;
  const columns = [
    {name: 'Case', key: (row) => owners[row].label},
    {name: 'Hosts', key: (row) => hosts[field(row, 'groups')]},
    {name: 'Ranks', key: (row) => ranks[field(row, 'groups')]},
    {name: 'Attempt', key: (row) => field(row, 'attempts'), format: String},
    {name: 'Time', key: (row) => field(row, 'seconds'), format: formatSeconds},
    {name: 'Rate', key: (row) => field(row, 'rates'), format: (rate, row) => formatQuantity(rate, owners[row].unit)},
    {name: 'To median', key: ratioOf, format: (ratio) => ratio === null ? '-' : formatChange(ratio)},
    {name: 'Basis', key: (row) => kBases[field(row, 'bases')] + (run.drill ? ', drill' : '')},
    {name: 'Status', key: statusOf},
  ];
  const text = (row) => `${owners[row].words} ${groupWords[field(row, 'groups')]} ${statusOf(row).toLowerCase()}`;
  const result =
      section('Records', 'One for each rank or group in each case.', dataTable(columns, owners.length, text));
  result.className = 'screen-only';
  return result;
}

function ranksTable(run) {
  const field = (name) => (row) => run.ranks[row][name];
  const columns = [
    {name: 'Rank', key: field('rank'), format: String},
    {name: 'Host', key: field('host')},
    {name: 'Local rank', key: field('localRank'), format: String},
    {name: 'Device', key: field('device')},
    {name: 'UUID', key: field('uuid')},
  ];
  const text = (row) => columns.map((column) => column.key(row)).join(' ').toLowerCase();
  return html('div', {class: 'screen-only'}, html('h3', {}, 'Ranks'), dataTable(columns, run.ranks.length, text));
}
