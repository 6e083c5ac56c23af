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

const byID = id => document.getElementById(id);
const form = byID('search');

// Words and times

const instant = text => text ? Date.parse(text) : undefined;
const words = name => name.replaceAll('_', ' ');
const joined = (...parts) => parts.filter(Boolean).join(' · ');
const counted = (n, noun) => `${n} ${noun}${n === 1 ? '' : 's'}`;
const inScope = counts => counts.running + counts.stopping + counts.unverified + counts.stopped;
const kindOf = reason => GATES.includes(reason) ? 'gate' : 'blocker';
const date = text => new Date(text).toLocaleString([], {dateStyle: 'medium', timeStyle: 'medium'});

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
const drainLink = v => link(`#drain=${encodeURIComponent(v.id)}`, targetName(v.target));
const badge = v => el(`span.badge.${v.state}`, words(v.state));

// show changes only what differs, so that a refresh keeps focus, selected text and unfolded lists.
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

const sameShell = (a, b) => a.nodeName === b.nodeName && (a.nodeName === 'DETAILS' || a.cloneNode().isEqualNode(b.cloneNode()));

// Open and past drains

let guides;

function causes(v) {
  const ended = ENDED.includes(v.state);
  return [...groupBlockers(v.blockers)].map(([first, names]) => el(`div.cause.${kindOf(first.reason)}`,
    ended && 'When it ended, it was held by ', el('strong.toned', first.reason), ' ', guides?.[first.reason]?.means, el('div', first.message),
    !ended && guides?.[first.reason] && el('div.way', el('strong', 'Way out: '), guides[first.reason].wayOut),
    el('div.muted', names.slice(0, NAMES_SHOWN).join(', ')),
    names.length > NAMES_SHOWN && el('details',
      el('summary', `${names.length - NAMES_SHOWN} more`), el('div.muted', names.slice(NAMES_SHOWN).join(', ')))));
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

function openCard(v) {
  return el('article.card',
    el('div.line', el('strong', drainLink(v)), badge(v), el('span', progress(v)),
      el('span.muted', joined(`open for ${duration(serverNow() - instant(v.startedAt))}`,
        v.deadline && `deadline ${date(v.deadline)}`, place(v), starter(v)))),
    causes(v));
}

const harmed = v => v.counts.harm > v.counts.killed && el('span.toned.killed', ` ${v.counts.harm - v.counts.killed} harmed`);
const failedHook = v => v.failedHook && el('span.toned.failed', ` then ${v.failedHook} failed`);

function rollCard(roll) {
  const name = t => t.drain ? drainLink({id: t.drain, target: t.target}) : targetName(t.target);
  const line = t => el('div', name(t), ' ', el('span.muted', t.step), t.error && el('span.toned.failed', ` failed: ${t.error}`));
  const notable = t => t.error || !['pending', 'done'].includes(t.step);
  return el('article.card',
    el('div.line', el('strong', `roll ${roll.id}`), badge(roll), el('span', `${roll.done} of ${roll.total} done`),
      el('span.muted', joined(date(roll.startedAt), roll.by, roll.attached && 'its command is attached'))),
    roll.reason && el('p', roll.reason), roll.waitsFor.map(what => el('p', `Waiting for ${what}`)), roll.targets.filter(notable).map(line),
    el('details', el('summary', counted(roll.total, 'target')), roll.targets.map(line)));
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
          v.counts.killed > 0 && el('span.toned.killed', `(${v.counts.killed} killed)`), harmed(v)], starter(v),
      ].map(cell => el('td', cell)))))),
    el('nav', query.has('before') && link(`#${newest}`, 'Newest'),
      verdicts.length > PAGE_SIZE && link(`#${new URLSearchParams([...newest, ['before', page.at(-1).id]])}`, 'Older')),
  ];
}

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
function row(name, shapes, note, kind = 'plain', more = '') {
  const track = el('div.track', shapes), cells = [el('div', name), track, el('div.muted', note)];
  if (kind === 'axis') return el('div.row.axis', cells);
  const times = [...track.children].map(shape => shape.title).filter(Boolean);
  return el('details', el(`summary.row.${kind}`, cells), el('p.times.muted', joined(...times, more)));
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
  return row(`${w.namespace}/${w.name}`, [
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
  return row([hold.reason, ' ', el('span.muted', hold.subject)],
    hold.spans.map(span => scale.bar(kind, instant(span.from), instant(span.to), hold.reason)),
    duration(parseDuration(hold.total)), 'hold');
}

function hookRow(hook, scale) {
  const at = instant(hook.at), took = parseDuration(hook.took), kind = hook.error ? 'failed' : 'hook';
  return row(hook.stage, took ? scale.bar(kind, at - took, at, hook.stage) : scale.mark(kind, '◆', at, hook.stage),
    [took > 0 && `${duration(took)} `, hook.error && el('span.toned.failed', `failed: ${hook.error}`)]);
}

function reportedRow(v, early, scale) {
  const at = instant(v.reportedDoneAt);
  return row('Orchestrator said done', scale.mark('reported', '◆', at, 'reported done'),
    early > 0 ? `${duration(early)} early` : scale.offset(at));
}

function legend() {
  const kinds = {running: 'not yet asked', stopping: 'asked to stopped', proving: 'awaiting proof', killed: 'killed', blocker: 'blocker', gate: 'gate', hook: 'hook'};
  return el('div.line.legend', Object.entries(kinds).map(([kind, meaning]) => el('span', el(`span.bar.${kind}`), meaning)));
}

function timeline({verdict: v, steps, holds, hooks, reportedEarly, disks = [], guard = []}) {
  const start = instant(v.startedAt);
  const end = instant(v.endedAt ?? steps.at(-1)?.to ?? v.updatedAt);
  const scale = new Scale(start, Math.max(end, ...hooks.map(hook => instant(hook.at))));
  const ignored = v.workloads.filter(w => w.status === 'ignored');
  const askedAt = w => instant(w.askedAt) ?? end;
  const workloads = v.workloads.filter(w => w.status !== 'ignored').sort((a, b) => askedAt(a) - askedAt(b));
  const states = [...new Set(steps.map(step => step.state))];
  const timeIn = state => steps.filter(step => step.state === state).reduce((sum, step) => sum + instant(step.to) - instant(step.from), 0);
  return [
    el('div.line', el('h1', targetName(v.target)), badge(v),
      el('span', joined(duration(end - start), v.evidence, v.state === 'complete' ? counted(workloads.length, 'workload') : progress(v))),
      v.counts.killed > 0 && el('span.toned.killed', `${v.counts.killed} killed`)),
    el('p.muted', joined(date(v.startedAt), place(v), starter(v), v.id), ' · ', link(`v1/drains/${encodeURIComponent(v.id)}/log`, 'event log')),
    el('div', v.reason && el('p', v.reason),
      (v.harm ?? []).map(harm => el('p.toned.killed', `Harm: ${harm.workload} ${harm.message}`)),
      disks.map(disk => el('p', `The disk of ${disk.workload} was migrated to ${disk.to}.`)),
      (v.attestations ?? []).map(statement => el('p', `Attested by ${statement.by}: ${statement.reason ?? ''}`)), causes(v)),
    el('div',
      row('', scale.ticks(), '', 'axis'),
      row('State', steps.map(step => scale.bar(step.state, instant(step.from), instant(step.to), step.state)),
        joined(...states.map(state => `${state} ${duration(timeIn(state))}`))),
      v.reportedDoneAt && reportedRow(v, parseDuration(reportedEarly), scale),
      section('Held by', holds.map(hold => holdRow(hold, scale))),
      section('Hooks', hooks.map(hook => hookRow(hook, scale))),
      section('Workloads', workloads.map(w => workloadRow(w, scale, end)))),
    legend(),
    guard.length > 0 && el('details', el('summary', 'What the guard told the tool'),
      guard.map(note => el('p', el('span.muted', `+${duration(instant(note.at) - start)} `), note.text))),
    ignored.length > 0 && el('details', el('summary', `${counted(ignored.length, 'workload')} ignored`),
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
  const search = new URLSearchParams({state: ENDED.join(), ...Object.fromEntries(query), limit: PAGE_SIZE + 1, zone: ZONE});
  lastSearch = {...asked, verdicts: await get(`v1/drains?${search}`, signal) ?? []};
  return lastSearch.verdicts;
}

// Each loader reports whether it shows an open drain.

async function loadOverview(query, signal) {
  const search = new URLSearchParams([...query].filter(([name]) => ['search', 'workload', 'blocker', 'by'].includes(name)));
  const [open, rolls, past] = await Promise.all([
    get(`v1/drains?state=open&limit=${MAX_OPEN + 1}&${search}`, signal).then(verdicts => verdicts ?? [], error => explainRefusal(error) && []),
    get('v1/rolls?limit=20', signal).then(all => all.filter((roll, i) => i < MAX_ROLLS || roll.waitsFor.length)),
    searchPast(query, signal).then(verdicts => pastTable(verdicts, query), explainRefusal),
  ]);
  show(byID('open'), open.slice(0, MAX_OPEN).map(openCard), !open.length && el('p.empty', search.size ? 'No open drain matches.' : 'Nothing is draining.'),
    open.length > MAX_OPEN && el('p.empty', `These are the newest ${MAX_OPEN}. allclear list --state open has the rest.`));
  show(byID('past'), past);
  show(byID('rolls'), section('Rolls', rolls.map(rollCard)));
  document.title = open.length ? `${open.length} open · allclear` : 'allclear';
  return open.length > 0 || rolls.some(roll => roll.attached);
}

async function loadDrain(id, signal) {
  try {
    const history = await get(`v1/drains/${encodeURIComponent(id)}/history`, signal);
    show(byID('drain'), timeline(history));
    document.title = `${targetName(history.verdict.target)} ${words(history.verdict.state)} · allclear`;
    return !ENDED.includes(history.verdict.state);
  } catch (error) {
    show(byID('drain'), explainRefusal(error));
    return false;
  }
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
    open = await (query.get('drain') ? loadDrain(query.get('drain'), signal) : loadOverview(query, signal));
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

function navigate() {
  const query = route();
  byID('overview').hidden = Boolean(query.get('drain'));
  byID('drain').hidden = !query.get('drain');
  show(byID('drain'));
  for (const field of form.elements) {
    if (field.type === 'checkbox') field.checked = query.get(field.name) === 'true';
    else field.value = query.get(field.name) ?? '';
  }
  scrollTo(0, 0);
  refresh();
}

form.addEventListener('submit', event => event.preventDefault());
form.addEventListener('input', () => {
  const fields = [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  // A search is one step of the history, however many keys it took.
  history[history.state === 'search' ? 'replaceState' : 'pushState']('search', '', `#${new URLSearchParams(fields)}`);
  loading?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
});
addEventListener('hashchange', navigate);
document.addEventListener('visibilitychange', () => {
  listen();
  if (!document.hidden) refresh();
});
navigate();
listen();
