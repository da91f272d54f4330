// The review: takes the reviewer's answers, keeps them in the browser, and saves them as a sheet.
// `audit` is what cards.py made. Users' text reaches the page only as text nodes.

const audit = JSON.parse(document.getElementById("audit").textContent);
const cards = [...audit.labels, ...audit.edges];
const STORAGE_KEY = `noisygraph:${audit.fingerprint}`;
const SHEET_NAME = "verdicts.csv";
const MOST_DIGITS = 9; // With more classes than digit keys, a class is found by typing.
const MOST_MATCHES = 50;

// ---- The reviewer's work ----

// `steps` lists every answer in order, so that undo drops the last. A step names its card, and has
// a class's position (`code`), a class that no label has (`newClass`), or one of the `answer`s
// "keep", "remove" and "skip". `place` is the card on show, or the end after the last card.
let work = { steps: [], notes: {}, place: 0, isSaved: true };
let isStored = true;

function load() {
  try {
    work = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? work;
  } catch {
    isStored = false;
  }
}

function store() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(work));
  } catch {
    isStored = false;
  }
}

const stepOf = (place) => work.steps.findLast((step) => step.place === place);
const isVerdict = (step) => step !== undefined && step.answer !== "skip";
const isEdge = (place) => place >= audit.labels.length;

function outcome(place) {
  const step = stepOf(place);
  if (!step) return "open";
  return step.answer ?? (step.code === cards[place].label ? "keep" : "change");
}

function answer(given) {
  const { place } = work;
  // Skipping a card never takes back the verdict that it has.
  if (isVerdict(given) || !stepOf(place)) work.steps.push({ place, ...given });
  work.isSaved &&= !isVerdict(given);
  const next = cards.findIndex((_, later) => later > place && !isVerdict(stepOf(later)));
  go(next < 0 ? cards.length : next);
}

function undo() {
  const step = work.steps.pop();
  if (!step) return;
  work.isSaved = false;
  go(step.place);
}

function go(place) {
  work.place = Math.max(0, Math.min(place, cards.length));
  store();
  show();
  const { top } = byId("review").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 3) byId("review").scrollIntoView();
}

function newClasses() {
  const named = cards.map((_, place) => stepOf(place)?.newClass);
  return [...new Set(named.filter(Boolean))];
}

// ---- The saved sheet ----

function verdictOf(place) {
  const step = stepOf(place);
  if (!isVerdict(step)) return "";
  if (isEdge(place)) return step.answer === "keep" ? "ok" : "wrong";
  if (step.newClass) return audit.classPrefix + step.newClass;
  return step.answer === "remove" ? audit.rejection : audit.classVerdicts[step.code];
}

function sheet() {
  const rows = cards
    .map((card, place) => ({
      ...card.row,
      verdict: verdictOf(place),
      note: work.notes[place]?.trim(),
    }))
    .filter((row) => row.verdict || row.note)
    .map(Object.entries)
    .concat(audit.earlier ?? [])
    .map((cells) => new Map(cells));
  const columns = [...new Set([...audit.columns, ...rows.flatMap((row) => [...row.keys()])])];
  const formula = new RegExp(`^${audit.formula}`);
  const cell = (text) => `"${formula.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const lines = [columns, ...rows.map((row) => columns.map((name) => row.get(name) ?? ""))];
  // Excel reads a CSV as UTF-8 only if it starts with a byte order mark.
  return `\ufeff${lines.map((line) => `${line.map(cell).join(",")}\n`).join("")}`;
}

function save() {
  const href = URL.createObjectURL(new Blob([sheet()], { type: "text/csv" }));
  element("a", { href, download: SHEET_NAME }).click();
  work.isSaved = true;
  store();
  showProgress();
}

function nextOptions() {
  const quoted = (name) => (/^[\w.]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`);
  const earlier = audit.earlier ? [] : ["--verified THIS_FOLDER"];
  const confirmed = newClasses().map((name) => `--new-class=${quoted(name)}`);
  return [...earlier, `--verified ${SHEET_NAME}`, ...confirmed].join(" ");
}

// ---- What each key does ----

// Returns the answers that the card on show can take, each with its key and its button's text.
function answers() {
  const card = cards[work.place];
  if (!card) return [];
  const giving = (given) => () => answer(given);
  const skip = { key: "s", text: "Skip", run: giving({ answer: "skip" }) };
  const remove = { key: "r", run: giving({ answer: "remove" }) };
  if (isEdge(work.place)) {
    const keep = { key: "k", text: "Keep edge", run: giving({ answer: "keep" }) };
    return [keep, { ...remove, text: "Remove edge" }, skip];
  }
  const [hasLabel, hasOther] = [card.label >= 0, card.other >= 0];
  return [
    hasLabel && { key: "k", text: "Keep", code: card.label, run: giving({ code: card.label }) },
    hasOther && { key: "a", text: "Accept", code: card.other, run: giving({ code: card.other }) },
    { key: "c", text: "Other class…", run: openPicker },
    hasLabel && { ...remove, text: "Remove label" },
    skip,
  ].filter(Boolean);
}

function digits() {
  if (isEdge(work.place) || audit.classes.length > MOST_DIGITS) return [];
  return audit.classes.map((_, code) => ({
    key: `${code + 1}`,
    code,
    run: () => answer({ code }),
  }));
}

const moves = [
  { key: "arrowleft", run: () => go(work.place - 1) },
  { key: "arrowright", run: () => go(work.place + 1) },
  { key: "u", run: undo },
  { key: "n", run: () => byId("note")?.focus() },
];

function onKey(event) {
  // On a keyboard with another alphabet, a key counts as the one in its place.
  const typed = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
  const key = typed.toLowerCase();
  const isTyping = event.target.matches("input") || byId("picker").open;
  let run;
  if (event.ctrlKey || event.metaKey) {
    if (key === "s") run = save;
    if (key === "z" && !isTyping && !event.shiftKey) run = undo;
  } else if (!isTyping && !event.altKey) {
    run = [...answers(), ...digits(), ...moves].find((action) => action.key === key)?.run;
  }
  if (!run) return;
  event.preventDefault();
  if (!event.repeat) run(); // A key that is held down must not judge cards unseen.
}

// ---- Finding a class by typing ----

let matches = [];
let chosen = 0;

function openPicker() {
  byId("query").value = "";
  findMatches();
  byId("picker").showModal();
}

function findMatches() {
  const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const typed = byId("query").value.trim().replace(/\s+/g, " ");
  const query = plain(typed);
  const card = cards[work.place];
  const nearby = [card.other, ...card.neighbours.map((group) => group.code)].filter((c) => c >= 0);
  const codes = new Set([...nearby, ...audit.classes.keys()]);
  const known = [
    ...[...codes].map((code) => ({ name: audit.classes[code], given: { code } })),
    ...newClasses().map((name) => ({ name, given: { newClass: name } })),
  ];
  const distance = ({ name }) => (plain(name) !== query) + !plain(name).startsWith(query);
  matches = known
    .filter(({ name }) => query.split(" ").every((word) => plain(name).includes(word)))
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, MOST_MATCHES);
  // A new class is never the first choice, so that a slip of the finger does not make one.
  chosen = matches.length ? 0 : -1;
  if (typed && !matches.some(({ name }) => plain(name) === query)) {
    matches.push({ name: `New class: ${typed}`, given: { newClass: typed } });
  }
  showMatches();
}

function showMatches() {
  const options = matches.map(({ name }, k) =>
    element(
      "li",
      { id: `match${k}`, role: "option", ariaSelected: k === chosen, onclick: () => pick(k) },
      name,
    ),
  );
  byId("matches").replaceChildren(...options);
  byId("query").setAttribute("aria-activedescendant", `match${chosen}`);
  options[chosen]?.scrollIntoView({ block: "nearest" });
}

function pick(k) {
  byId("picker").close();
  byId("query").blur();
  answer(matches[k].given);
}

function onPickerKey(event) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !(move || event.key === "Enter")) return;
  event.preventDefault();
  if (move) {
    chosen = Math.max(0, Math.min(chosen + move, matches.length - 1));
    showMatches();
  } else if (chosen >= 0) {
    pick(chosen);
  }
}

// ---- Start ----

byId("begin").onclick = () => go(work.place);
byId("save").onclick = save;
byId("undo").onclick = undo;
byId("back").onclick = () => go(work.place - 1);
byId("forward").onclick = () => go(work.place + 1);
byId("labels-start").onclick = () => go(0);
byId("edges-start").onclick = () => go(audit.labels.length);
byId("query").oninput = findMatches;
byId("query").onkeydown = onPickerKey;
byId("cancel").onclick = () => byId("picker").close();
addEventListener("keydown", onKey);
addEventListener("storage", (event) => {
  if (event.key !== STORAGE_KEY) return;
  byId("picker").close(); // Another tab has this audit open, and may have moved to another card.
  load();
  show();
});
addEventListener("beforeunload", (event) => {
  if (!isStored && !work.isSaved) event.preventDefault();
});
load();
byId("review").hidden = false;
show();
