// Text from a cluster reaches the document only as text nodes and titles, never as markup.

const PAGE_SIZE = 50;
const MAX_OPEN = 200;
const NAMES_SHOWN = 6;
const POLL_OPEN = 2000; // blockers change without an announcement
const POLL_IDLE = 15000;
const PATIENCE = 20000;
const ENDED = ['complete', 'timed_out', 'cancelled', 'failed'];
const GATES = ['VolumeAttached', 'DataMigrating', 'ReplacementNotReady', 'Settling', 'PreDrainHook', 'FinalCheck'];

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const MAX_ROLLS = 5;
const ROLL_ENDED = ['complete', 'aborted', 'failed'];
const HARMS = {'job-cut-off': 'job cut off', 'no-ready-replica': 'no ready replica', 'guard-gave-way': 'guard gave way'};

// One form in every locale, which Since and Until read back.
const DATE = new Intl.DateTimeFormat('en-US', {
  year: 'numeric', month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23', timeZoneName: 'shortOffset',
});

const byID = id => document.getElementById(id);
const form = byID('search');

// Words and times

const instant = text => text ? Date.parse(text) : undefined;
const words = name => name.replaceAll('_', ' ');
const joined = (...parts) => parts.filter(Boolean).join(' · ');
const counted = (n, noun) => `${n} ${noun}${n === 1 ? '' : 's'}`;
const inScope = counts => counts.running + counts.stopping + counts.unverified + counts.stopped;
const kindOf = reason => GATES.includes(reason) ? 'gate' : 'blocker';
const date = text => DATE.format(new Date(text));
const ago = text => `${duration(Math.floor((serverNow() - instant(text)) / 1000) * 1000)} ago`;
const asOf = v => `as of ${date(v.updatedAt)} (${ago(v.updatedAt)})`;
const abridged = names => names.slice(0, NAMES_SHOWN).join(', ') + (names.length > NAMES_SHOWN ? ` and ${names.length - NAMES_SHOWN} more` : '');

function duration(ms) {
  if (ms < 999.5) return ms < 0.5 ? '0s' : `${Math.round(ms)}ms`;
  if (ms < 10000) return `${Math.round(ms / 100) / 10}s`;
  const s = Math.round(ms / 1000);
  const parts = [[s / 86400, 'd'], [s / 3600 % 24, 'h'], [s / 60 % 60, 'm'], [s % 60, 's']];
  const first = parts.findIndex(([n]) => n >= 1);
  return parts.slice(first, first + 2).filter(([n]) => n >= 1).map(([n, unit]) => Math.floor(n) + unit).join(' ');
}

function parseDuration(text = '') {
  const units = {h: 3600e3, m: 60e3, s: 1e3, ms: 1, 'µs': 1e-3, ns: 1e-6};
  return [...text.matchAll(/([\d.]+)([^\d.]+)/g)].reduce((sum, [, n, unit]) => sum + n * units[unit], 0);
}

function targetName(target) {
  if (target.kind === 'pods') {
    return target.node ? `node/${target.node} --pod-selector ${target.selector}` : `pods -l ${target.selector}`;
  }
  return `${target.kind}/${target.alias || target.name}${target.old ? ' --old' : ''}`;
}

const place = v => joined(v.target.namespace && `in ${v.target.namespace}`, v.cluster !== 'default' && `cluster ${v.cluster}`);
const starter = v => joined(v.by, v.tool);

// Elements

function el(spec, ...children) {
  const [tag, ...classes] = spec.split('.');
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(' ');
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const link = (href, ...children) => Object.assign(el('a', children), {href});
const drainAddress = id => `#drain=${encodeURIComponent(id)}`;
const drainLink = v => link(drainAddress(v.id), prose(targetName(v.target)));
const rollLink = roll => link(`#roll=${encodeURIComponent(roll.id)}`, `roll ${roll.name ?? roll.id}`);
const badge = v => el(`span.badge.${v.state}`, words(v.state));

// prose keeps each flag and name whole, where a browser would break the line after a hyphen or a slash.
const prose = text => text.split(/(\s+)/).map(word => /[-/]/.test(word) ? el('span.unbroken', word) : word);

const unfolded = new Set();

// fold is a list that stays as the reader left it, wherever a refresh moves it. Its key is a list of what identifies it.
function fold(key, ...children) {
  const node = el('details', children);
  node.dataset.key = JSON.stringify(key);
  node.open = unfolded.has(node.dataset.key);
  return node;
}

document.addEventListener('toggle', ({target}) => unfolded[target.open ? 'add' : 'delete'](target.dataset.key), {capture: true});

// shortList shows the first few items, and folds the others away.
const shortList = (key, items, draw) => [
  draw(items.slice(0, NAMES_SHOWN)),
  items.length > NAMES_SHOWN && fold(key, el('summary', `${items.length - NAMES_SHOWN} more`), draw(items.slice(NAMES_SHOWN))),
];

// show changes only what differs, so that a refresh keeps focus and selected text.
function show(parent, ...children) {
  const wanted = el('div', children).childNodes;
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  [...wanted].forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) {
      parent.append(next);
    } else if (old.nodeType === Node.ELEMENT_NODE && sameShell(old, next)) {
      show(old, [...next.childNodes]);
    } else if (!old.isEqualNode(next)) {
      old.replaceWith(next);
    }
  });
}

const sameShell = (a, b) => a.dataset.key ? a.dataset.key === b.dataset?.key : a.cloneNode().isEqualNode(b.cloneNode());

// Open and past drains

let guides;

function causes(v) {
  const ended = ENDED.includes(v.state);
  return [...groupBlockers(v.blockers)].map(([first, names]) => el(`div.cause.${kindOf(first.reason)}`,
    ended && 'When it ended, it was held by ', el('strong.toned', first.reason), ' ', guides?.[first.reason]?.means, el('div', prose(first.message)),
    !ended && guides?.[first.reason] && el('div.way', el('strong', 'Way out: '), prose(guides[first.reason].wayOut)),
    shortList([v.id, first.reason, first.subject], names, some => el('div.muted', some.join(', ')))));
}

function groupBlockers(blockers) {
  const groups = new Map();
  for (const blocker of blockers) {
    const key = JSON.stringify([blocker.reason, blocker.subject, blocker.message]);
    if (!groups.has(key)) groups.set(key, [blocker, []]);
    if (blocker.workload) groups.get(key)[1].push(blocker.workload);
  }
  return groups.values();
}

function progress(v) {
  const total = inScope(v.counts);
  if (!total) return v.blockers.some(blocker => blocker.reason === 'StaleView') ? 'workloads unknown' : 'no workloads seen';
  return `${total - v.counts.stopped} of ${counted(total, 'workload')} left`;
}

function harmLine(harm) {
  const lacksOwner = harm.owner && !harm.message.includes(harm.owner);
  return el('p.toned.killed', prose(`Harm: ${harm.workload} ${lacksOwner ? `of ${harm.owner} ` : ''}${harm.message}`));
}

const harmLines = (id, harms) => shortList([id, 'harm'], harms ?? [], some => some.map(harmLine));

// victims counts each workload once, however many ways it was hurt.
function victims(v) {
  const harms = v.harm ?? [];
  const killed = v.workloads.filter(w => w.killed && w.status !== 'ignored').map(w => `${w.namespace}/${w.name}`);
  const count = Math.max(new Set([...killed, ...harms.map(harm => harm.workload)]).size, v.counts.killed);
  if (!count) return false;
  const others = new Set(harms.filter(harm => harm.kind !== 'killed').map(harm => HARMS[harm.kind] ?? harm.kind));
  const kills = v.counts.killed === count ? 'killed' : `${v.counts.killed} of them killed`;
  const ways = [v.counts.killed > 0 && kills, ...others].filter(Boolean).join(', ');
  const isCut = harms.length < v.counts.harm;
  return el('span.toned.killed', others.size ? `${isCut ? 'at least ' : ''}${count} harmed (${ways})` : `${count} killed`);
}

const failedHook = v => v.failedHook && el('span.toned.failed', ` then ${v.failedHook} failed`);
const hasDrain = (roll, id) => roll.targets.some(t => t.drains?.includes(id));
const partOf = rolls => rolls.map(roll => el('span', 'in ', rollLink(roll)));

// Nothing may be watching an open drain, so its card says how old its news is.
function openCard(v, rolls) {
  return el('article.card',
    el('div.line', el('strong', drainLink(v)), badge(v), el('span', progress(v)), partOf(rolls.filter(roll => hasDrain(roll, v.id)))),
    el('div.muted', joined(asOf(v), `started ${ago(v.startedAt)}`, v.deadline && `deadline ${date(v.deadline)}`, place(v), starter(v))),
    el('div', causes(v)), el('div', harmLines(v.id, v.harm)));
}

function pastTable(verdicts, query) {
  const filtered = query.size > 0;
  if (!verdicts.length) return el('p.empty', filtered ? 'No past drain matches.' : 'No drain has ended yet.');
  const page = verdicts.slice(0, PAGE_SIZE);
  const newest = new URLSearchParams(query);
  newest.delete('before');
  return [
    el('table',
      el('thead', el('tr', ['Target', 'Outcome', 'Started', 'Took', 'Evidence', 'Scope', 'By'].map(name => el('th', name)))),
      el('tbody', page.map(v => el('tr', [
        [drainLink(v), ' ', el('span.muted', place(v))], [badge(v), failedHook(v)], date(v.startedAt),
        duration(instant(v.endedAt) - instant(v.startedAt)), v.evidence,
        [inScope(v.counts) || v.state === 'complete' ? `${counted(inScope(v.counts), 'workload')} ` : progress(v),
          el('div', victims(v))], starter(v),
      ].map(cell => el('td', cell)))))),
    el('nav', query.has('before') && link(`#${newest}`, 'Newest'),
      verdicts.length > PAGE_SIZE && link(`#${new URLSearchParams([...newest, ['before', page.at(-1).id]])}`, 'Older')),
  ];
}

// Rolls

const rollEnded = roll => ROLL_ENDED.includes(roll.state);

function targetLine(t) {
  const earlier = (t.drains ?? []).filter(id => id !== t.drain);
  return el('div', t.drain ? drainLink({id: t.drain, target: t.target}) : prose(targetName(t.target)), ' ',
    el('span.muted', joined(t.step, t.reason)), t.error && el('span.toned.failed', prose(` failed: ${t.error}`)),
    earlier.map((id, i) => [' · ', link(drainAddress(id), `try ${i + 1}`)]));
}

// closedName is the whole node for a target that is some of its pods, since that is what is cordoned.
function closedName(t) {
  const name = t.target.node ? `node/${t.target.node}` : targetName(t.target);
  return ['pending', 'drain'].includes(t.step) ? `${name} (not drained)` : name;
}

// A complete roll leaves closed only what it was asked to, so that is no warning.
function leftClosed(roll) {
  const names = roll.targets.filter(t => t.closed).map(closedName);
  if (!rollEnded(roll) || roll.carriedOnAs || !names.length) return false;
  if (roll.state === 'complete') return el('p.muted', prose(`Left closed: ${abridged(names)}`));
  const wayOut = roll.state === 'aborted' ? 'allclear restore reopens a target.' : 'Running its command again resumes the roll.';
  return el('p.toned.warning', el('strong', 'Left closed: '), prose(`${abridged(names)}. ${wayOut}`));
}

function rollStanding(roll, title) {
  const harms = roll.targets.flatMap(t => t.harm ?? []);
  const reason = roll.state === 'failed' ? roll.reason : `${roll.state} ${roll.reason}`; // as in "paused by ann: lunch"
  return [
    el('div.line', title, badge(roll), el('span', `${roll.done} of ${roll.total} done`),
      harms.length > 0 && el('span.toned.killed', 'with harm'),
      el('span.muted', joined(date(roll.startedAt), roll.by, roll.attached && 'its command is attached'))),
    el('div', roll.reason && el('p', prose(reason)), roll.waitsFor.map(what => el('p', prose(`Waiting for ${what}`))), leftClosed(roll),
      roll.resumes && el('p', 'It carries on ', rollLink({id: roll.resumes})),
      roll.carriedOnAs && el('p', 'It is carried on by ', rollLink({id: roll.carriedOnAs}))),
  ];
}

function rollCard(roll) {
  const notable = t => t.error || !['pending', 'done', 'left-out'].includes(t.step);
  return el('article.card', rollStanding(roll, el('strong', rollLink(roll))), el('div', roll.targets.filter(notable).map(targetLine)),
    fold([roll.id], el('summary', counted(roll.targets.length, 'target')), roll.targets.map(targetLine)));
}

const rollReport = roll => [
  rollStanding(roll, el('h1', `roll ${roll.name ?? roll.id}`)),
  roll.name && el('p.muted', roll.id),
  el('div', harmLines(roll.id, roll.targets.flatMap(t => t.harm ?? []))),
  section('Targets', roll.targets.map(targetLine)),
];

// The timeline

// Scale places times along a track.
class Scale {
  constructor(from, to) {
    this.from = from;
    this.length = Math.max(to - from, 1);
  }

  percent(at) {
    return Math.min(Math.max((at - this.from) / this.length, 0), 1) * 100;
  }

  offset(at) {
    return `+${duration(at - this.from)}`;
  }

  put(node, at, title) {
    node.style.left = `${this.percent(at)}%`;
    return Object.assign(node, {title});
  }

  bar(kind, from, to, what) {
    const node = this.put(el(`span.bar.${kind}`), from, `${what}: ${this.offset(from)} to ${this.offset(to)}`);
    node.style.width = `${this.percent(to) - this.percent(from)}%`;
    return node;
  }

  mark(kind, sign, at, what) {
    return this.put(el(`span.mark.${kind}`, sign), at, `${what} at ${this.offset(at)}`);
  }

  ticks() {
    const round = [0.001, 0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
    const step = round.map(s => s * 1000).find(ms => ms * 6 >= this.length) ?? Math.ceil(this.length / 6 / 864e5) * 864e5;
    return Array.from({length: Math.ceil(this.length * 0.88 / step)},
      (_, i) => this.put(el('span.tick', duration(i * step)), this.from + i * step, ''));
  }
}

// A row unfolds to what pointing at its bars would show, for a keyboard or a finger.
function row(key, name, shapes, note, kind = 'plain', more = '') {
  const track = el('div.track', shapes), cells = [el('div', name), track, el('div.muted', note)];
  if (kind === 'axis') return el('div.row.axis', cells);
  const times = [...track.children].map(shape => shape.title).filter(Boolean);
  return fold([route().get('drain'), kind, key], el(`summary.row.${kind}`, cells), el('p.times.muted', joined(...times, more)));
}

const section = (title, rows) => rows.length > 0 && [el('h2', title), rows];

function workloadRow(w, scale, end) {
  const seen = instant(w.joinedAt) ?? scale.from;
  const asked = instant(w.askedAt);
  const proven = instant(w.provenAt) ?? end;
  // The node's clock may differ from allclear's, so its time counts only between the request and the proof.
  const reported = w.status === 'stopped' ? instant(w.stoppedAt) : undefined;
  const stopped = reported >= (asked ?? seen) && reported < proven ? reported : proven;
  const kind = w.killed ? 'killed' : w.status === 'unverified' ? 'unverified' : 'stopping';
  const took = asked && duration(stopped - asked) + (w.grace ? ` of ${duration(parseDuration(w.grace))} grace` : '');
  const failedScripts = (w.scripts ?? []).filter(script => script.outcome !== 'done');
  return row(w.uid, `${w.namespace}/${w.name}`, [
    scale.bar('running', seen, asked ?? stopped, 'not yet asked'),
    asked ? scale.bar(kind, asked, stopped, w.status === 'stopped' ? 'asked to stopped' : w.status)
      : w.status === 'stopped' && scale.bar(kind, stopped, stopped, 'stopped'),
    stopped < proven && scale.bar('proving', stopped, proven, 'awaiting proof'),
    w.killed && scale.mark('killed', '✕', stopped, 'killed'),
  ], [
    w.killed && el('strong.toned.killed', 'killed '),
    joined(w.status !== 'stopped' && w.status, took, w.exitCode !== undefined && `exit ${w.exitCode}`,
      w.evidence !== 'confirmed' && w.evidence, ...failedScripts.map(script => `script ${script.outcome}`)) || 'stopped',
  ], 'workload', joined(w.owner, w.host, w.detail));
}

function holdRow(hold, scale) {
  const kind = kindOf(hold.reason);
  return row([hold.reason, hold.subject], [hold.reason, ' ', el('span.muted', hold.subject)],
    hold.spans.map(span => scale.bar(kind, instant(span.from), instant(span.to), hold.reason)),
    duration(parseDuration(hold.total)), 'hold');
}

function hookRow(hook, scale) {
  const at = instant(hook.at), took = parseDuration(hook.took), kind = hook.error ? 'failed' : 'hook';
  return row([hook.stage, hook.at], hook.stage, took ? scale.bar(kind, at - took, at, hook.stage) : scale.mark(kind, '◆', at, hook.stage),
    [took > 0 && `${duration(took)} `, hook.error && el('span.toned.failed', `failed: ${hook.error}`)]);
}

function reportedRow(v, early, scale) {
  const at = instant(v.reportedDoneAt);
  return row('reported', 'Orchestrator said done', scale.mark('reported', '◆', at, 'reported done'),
    early > 0 ? `${duration(early)} early` : scale.offset(at));
}

function legend() {
  const kinds = {running: 'not yet asked', stopping: 'asked to stopped', proving: 'awaiting proof', killed: 'killed', blocker: 'blocker', gate: 'gate', hook: 'hook'};
  return el('div.line.legend', Object.entries(kinds).map(([kind, meaning]) => el('span', el(`span.bar.${kind}`), meaning)));
}

function timeline({verdict: v, steps, holds, hooks, reportedEarly, disks = [], guard = []}, rolls) {
  const start = instant(v.startedAt);
  const end = instant(v.endedAt ?? steps.at(-1)?.to ?? v.updatedAt);
  const scale = new Scale(start, Math.max(end, ...hooks.map(hook => instant(hook.at))));
  const ignored = v.workloads.filter(w => w.status === 'ignored');
  const askedAt = w => instant(w.askedAt) ?? end;
  const workloads = v.workloads.filter(w => w.status !== 'ignored').sort((a, b) => askedAt(a) - askedAt(b));
  const states = [...new Set(steps.map(step => step.state))];
  const timeIn = state => steps.filter(step => step.state === state).reduce((sum, step) => sum + instant(step.to) - instant(step.from), 0);
  return [
    el('div.line.heading', el('h1', prose(targetName(v.target))), badge(v), failedHook(v),
      el('span', joined(v.endedAt ? duration(end - start) : asOf(v), v.evidence, v.state === 'complete' ? counted(workloads.length, 'workload') : progress(v))),
      victims(v), partOf(rolls)),
    el('p.muted', joined(date(v.startedAt), place(v), starter(v), v.id), ' · ', link(`v1/drains/${encodeURIComponent(v.id)}/log`, 'event log')),
    el('div', v.reason && el('p', prose(v.reason)), harmLines(v.id, v.harm),
      disks.map(disk => el('p', `The disk of ${disk.workload} was migrated to ${disk.to}.`)),
      (v.attestations ?? []).map(statement => el('p', `Attested by ${statement.by}: ${statement.reason ?? ''}`)), causes(v)),
    el('div',
      row('axis', '', scale.ticks(), '', 'axis'),
      row('state', 'State', steps.map(step => scale.bar(step.state, instant(step.from), instant(step.to), step.state)),
        joined(...states.map(state => `${state} ${duration(timeIn(state))}`))),
      v.reportedDoneAt && reportedRow(v, parseDuration(reportedEarly), scale),
      section('Held by', holds.map(hold => holdRow(hold, scale))),
      section('Hooks', hooks.map(hook => hookRow(hook, scale))),
      section('Workloads', workloads.map(w => workloadRow(w, scale, end)))),
    legend(),
    guard.length > 0 && fold([v.id, 'guard'], el('summary', 'What the guard told the tool'),
      guard.map(note => el('p', el('span.muted', `+${duration(instant(note.at) - start)} `), note.text))),
    ignored.length > 0 && fold([v.id, 'ignored'], el('summary', `${counted(ignored.length, 'workload')} ignored`),
      ignored.map(w => el('p', `${w.namespace}/${w.name} `, el('span.muted', w.detail)))),
  ];
}

// Loading

let skew = 0;
const serverNow = () => Date.now() + skew;

// Built from parts because fetch refuses an address that inherits a user and password.
const address = path => new URL(path, location.origin + location.pathname);

// Refusal is an answer that asking again will not change.
class Refusal extends Error {}

async function get(path, signal) {
  const response = await fetch(address(path), {cache: 'no-store', signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)])});
  const ahead = instant(response.headers.get('Date')) - Date.now();
  skew = Math.abs(ahead) > 2000 ? ahead : 0; // the header has whole seconds
  if (response.headers.has('Allclear-Demo')) byID('demo').hidden = false;
  if (response.ok) return response.json();
  const cause = (await response.json().catch(() => ({}))).error ?? `HTTP ${response.status}`;
  throw [400, 404].includes(response.status) ? new Refusal(cause) : new Error(cause);
}

function explainRefusal(error) {
  if (error instanceof Refusal) return el('p.empty.toned.failed', error.message);
  throw error;
}

let lastSearch, announcementCount = 0;

// searchPast keeps its answer across polls, as past drains are many and seldom change.
async function searchPast(query, signal) {
  if (lastSearch?.query === String(query) && lastSearch.announcements === announcementCount && Date.now() - lastSearch.at < POLL_IDLE) {
    return lastSearch.verdicts;
  }
  const asked = {query: String(query), announcements: announcementCount, at: Date.now()};
  const search = new URLSearchParams({state: ENDED.join(), zone: ZONE, ...Object.fromEntries(query), limit: PAGE_SIZE + 1});
  lastSearch = {...asked, verdicts: await get(`v1/drains?${search}`, signal) ?? []};
  return lastSearch.verdicts;
}

async function searchOpen(query, signal) {
  if (query.has('state')) return []; // it names an outcome
  const search = new URLSearchParams({zone: ZONE, ...Object.fromEntries(query), state: 'open', limit: MAX_OPEN + 1});
  search.delete('before');
  return await get(`v1/drains?${search}`, signal) ?? [];
}

let lastRolls;

// rollsOf keeps its answer across polls too, as it costs the service a search.
async function rollsOf(id, signal) {
  if (lastRolls?.id !== id || Date.now() - lastRolls.at > POLL_IDLE) {
    lastRolls = {id, rolls: await get(`v1/rolls?drain=${encodeURIComponent(id)}`, signal), at: Date.now()};
  }
  return lastRolls.rolls;
}

// Each loader reports whether it shows something that is under way.

async function loadOverview(query, signal) {
  const [open, rolls, past] = await Promise.all([
    searchOpen(query, signal).catch(error => explainRefusal(error) && []),
    get('v1/rolls?limit=20', signal),
    searchPast(query, signal).then(verdicts => pastTable(verdicts, query), explainRefusal),
  ]);
  const searching = [...query.keys()].some(name => name !== 'before');
  const shownRolls = [...rolls.filter(roll => !rollEnded(roll)), ...rolls.slice(0, MAX_ROLLS).filter(rollEnded)];
  show(byID('open'), open.slice(0, MAX_OPEN).map(v => openCard(v, rolls)),
    !open.length && el('p.empty', searching ? 'No open drain matches.' : 'Nothing is draining.'),
    open.length > MAX_OPEN && el('p.empty', prose(`These are the newest ${MAX_OPEN}. allclear list --state open has the rest.`)));
  show(byID('past'), past);
  // A search does not apply to rolls, which would only come between its results.
  show(byID('rolls'), !query.size && section('Rolls', shownRolls.map(rollCard)));
  document.title = open.length ? `${open.length} open · allclear` : 'allclear';
  return open.length > 0 || rolls.some(roll => roll.attached);
}

async function loadDrain(id, signal) {
  try {
    const [history, rolls] = await Promise.all([
      get(`v1/drains/${encodeURIComponent(id)}/history`, signal),
      rollsOf(id, signal).catch(error => signal.aborted ? Promise.reject(error) : []), // the drain is worth showing without its link
    ]);
    show(byID('drain'), timeline(history, rolls));
    document.title = `${targetName(history.verdict.target)} ${words(history.verdict.state)} · allclear`;
    return !ENDED.includes(history.verdict.state) || rolls.some(roll => roll.attached);
  } catch (error) {
    show(byID('drain'), explainRefusal(error));
    return false;
  }
}

async function loadRoll(id, signal) {
  try {
    const [roll] = await get(`v1/rolls?id=${encodeURIComponent(id)}`, signal);
    show(byID('roll'), rollReport(roll));
    document.title = `roll ${roll.name ?? roll.id} ${roll.state} · allclear`;
    return roll.attached;
  } catch (error) {
    show(byID('roll'), explainRefusal(error));
    return false;
  }
}

const viewOf = query => ['drain', 'roll'].find(name => query.get(name)) ?? 'overview';

function load(query, signal) {
  const view = viewOf(query);
  if (view === 'overview') return loadOverview(query, signal);
  return (view === 'drain' ? loadDrain : loadRoll)(query.get(view), signal);
}

const route = () => new URLSearchParams(location.hash.slice(1));
let loading, timer, outdated;

async function refresh() {
  clearTimeout(timer);
  loading?.abort();
  const {signal} = loading = new AbortController();
  const query = route();
  let open = true, problem = '';
  outdated = false;
  try {
    guides ??= await get('v1/reasons', signal);
    open = await load(query, signal);
  } catch (error) {
    problem = `This page may be out of date, and keeps trying. allclear did not answer: ${error.message}`;
  }
  if (signal.aborted) return;
  loading = undefined;
  Object.assign(byID('problem'), {textContent: problem, hidden: !problem});
  if (!document.hidden) timer = setTimeout(refresh, open || outdated ? POLL_OPEN : POLL_IDLE);
}

// announced turns a burst of announcements into one refresh, and lets one that is under way finish.
function announced() {
  announcementCount++;
  if (outdated) return;
  outdated = true;
  if (loading) return;
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
}

let announcements;

// A browser allows six connections to a host, so a hidden tab gives up its stream.
function listen() {
  announcements?.close();
  if (document.hidden) return;
  announcements = new EventSource(address('v1/events'));
  announcements.onopen = announcements.onmessage = announcements.onerror = announced;
}

function showZone(query) {
  const zone = query.get('zone') ?? ZONE;
  byID('zone').textContent = zone === ZONE ? '' : `Since and Until are in the time zone ${zone}, as the address says.`;
}

function navigate() {
  const query = route();
  for (const view of ['overview', 'drain', 'roll']) byID(view).hidden = view !== viewOf(query);
  show(byID('drain'));
  show(byID('roll'));
  for (const field of form.elements) {
    if (field.type === 'checkbox') field.checked = query.get(field.name) === 'true';
    else field.value = query.get(field.name) ?? '';
    const isFoldedFilter = query.has(field.name) && byID('filters').contains(field);
    if (isFoldedFilter) byID('filters').open = true;
  }
  showZone(query);
  scrollTo(0, 0);
  refresh();
}

// typedSearch has a zone beside its dates, so that its address finds the same drains for everyone.
function typedSearch() {
  const search = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));
  if (search.has('since') || search.has('until')) search.set('zone', route().get('zone') ?? ZONE);
  return search;
}

form.addEventListener('submit', event => event.preventDefault());
form.addEventListener('input', () => {
  const search = typedSearch();
  showZone(search);
  // A search is one step of the history, however many keys it took.
  history[history.state === 'search' ? 'replaceState' : 'pushState']('search', '', `#${search}`);
  loading?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
});
addEventListener('hashchange', navigate);
document.addEventListener('visibilitychange', () => {
  listen();
  if (!document.hidden) refresh();
});
byID('filters').open = matchMedia('(min-width: 56rem)').matches; // on a phone they would fill the first screen
navigate();
listen();
