// The review: takes the reviewer's answers, keeps them in the browser, and saves them as a sheet.
// `audit` is what cards.py made. Users' text reaches the page only as text nodes.

const audit = JSON.parse(document.getElementById("audit").textContent);
const cards = [...audit.labels, ...audit.edges];
const STORAGE_KEY = `noisygraph:${audit.fingerprint}`;
const SHEET_NAME = "verdicts.csv";
const MOST_DIGITS = 9; // With more classes than digit keys, a class is found by typing.
const MOST_MATCHES = 50;
const DOUBLE_TAP = 400; // milliseconds within which a repeated answer is taken for a slip

// ---- The reviewer's work ----

// All tabs of an audit share its steps and notes. Each has a key of its own in the browser's store,
// so no tab writes over what another did elsewhere. A step has a class's position (`code`), a class
// that no label has (`newClass`), or one of the `answer`s "keep", "remove" and "skip".
const shared = new Map();
let isStored = true;

// A tab has its own `place`, which is the card on show or the end after the last card. Its
// `history` lists each answer with the steps `before` and `after` it, for undoing.
let tab = { place: 0, history: [] };
let isContested = false; // Another tab has judged the card on show, and the reviewer may not know.
let lastAnswer = { input: "", time: 0 };

function storing(use) {
  try {
    use();
  } catch {
    isStored = false;
  }
}

function share(name, value) {
  shared.set(name, value);
  storing(() => localStorage.setItem(`${STORAGE_KEY} ${name}`, JSON.stringify(value)));
}

// Takes in an entry of the store, and returns its name if it belongs to this audit.
function receive(key, json) {
  if (!key?.startsWith(`${STORAGE_KEY} `)) return "";
  const name = key.slice(STORAGE_KEY.length + 1);
  shared.set(name, JSON.parse(json));
  return name;
}

function load() {
  storing(() => {
    for (const [key, json] of Object.entries(localStorage)) receive(key, json);
    const open = cards.findIndex((_, place) => !stepOf(place));
    tab.place = open < 0 ? cards.length : open;
    tab = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? tab;
  });
}

// The note that is being typed keeps its field and its focus, or its letters would become verdicts.
function onOtherTab({ key, newValue }) {
  const name = receive(key, newValue);
  if (name === `note ${tab.place}`) byId("note").value = noteOf(tab.place);
  if (name === `step ${tab.place}`) isContested = isVerdict(stepOf(tab.place));
  if (name) showCard();
}

const stepOf = (place) => shared.get(`step ${place}`) ?? null;
const noteOf = (place) => shared.get(`note ${place}`) ?? "";
const isSaved = () => shared.get("isSaved") ?? true;
const isVerdict = (step) => step !== null && step.answer !== "skip";
const isSame = (step, other) => JSON.stringify(step) === JSON.stringify(other);
const isEdge = (place) => place >= audit.labels.length;

function outcome(place, step = stepOf(place)) {
  if (!step) return "open";
  return step.answer ?? (step.code === cards[place].label ? "keep" : "change");
}

// `event` is the key press or tap that gave the answer.
function answer(given, event) {
  const { place } = tab;
  const [input, before] = [event.key ?? "tap", stepOf(place)];
  if (input === lastAnswer.input && Date.now() - lastAnswer.time < DOUBLE_TAP) return;
  lastAnswer = { input, time: Date.now() };
  if (isContested && isVerdict(given) && !isSame(given, before)) {
    isContested = false;
    byId("last").textContent = "Another tab judged this card. Answer again to replace that.";
    return;
  }
  // Skipping a card never takes back the verdict that it has.
  const after = isVerdict(given) ? given : (before ?? given);
  tab.history.push({ place, given, before, after });
  setStep(place, after);
  const next = cards.findIndex((_, later) => later > place && !isVerdict(stepOf(later)));
  go(next < 0 ? cards.length : next);
}

function setStep(place, step) {
  const before = stepOf(place);
  if (isSame(step, before)) return;
  share(`step ${place}`, step);
  if (isVerdict(step) || isVerdict(before)) share("isSaved", false);
}

function undo() {
  const last = tab.history.pop();
  if (!last) return;
  if (isSame(stepOf(last.place), last.after)) setStep(last.place, last.before);
  go(last.place);
  lastAnswer = { input: "", time: 0 };
}

function go(place) {
  tab.place = Math.max(0, Math.min(place, cards.length));
  isContested = false;
  storing(() => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(tab)));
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
      note: noteOf(place).trim(),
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
  share("isSaved", true);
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
  const card = cards[tab.place];
  if (!card) return [];
  const giving = (given) => (event) => answer(given, event);
  const skip = { key: "s", text: "Skip", run: giving({ answer: "skip" }) };
  const remove = { key: "r", run: giving({ answer: "remove" }) };
  if (isEdge(tab.place)) {
    const keep = { key: "k", text: "Keep edge", run: giving({ answer: "keep" }) };
    return [keep, { ...remove, text: "Remove edge" }, skip];
  }
  const hasLabel = card.label >= 0;
  const choose = (key, text, code) => code >= 0 && { key, text, code, run: giving({ code }) };
  return [
    choose("k", "Keep", card.label),
    choose("a", "Accept", card.other),
    { key: "c", text: "Other class…", run: openPicker },
    hasLabel && { ...remove, text: "Remove label" },
    skip,
  ].filter(Boolean);
}

function digits() {
  if (isEdge(tab.place) || audit.classes.length > MOST_DIGITS) return [];
  return audit.classes.map((_, code) => ({
    key: `${code + 1}`,
    code,
    run: (event) => answer({ code }, event),
  }));
}

const moves = [
  { key: "arrowleft", run: () => go(tab.place - 1) },
  { key: "arrowright", run: () => go(tab.place + 1) },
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
  if (!event.repeat) run(event); // A key that is held down must not judge cards unseen.
}

// ---- Finding a class by typing ----

let matches = [];
let chosen = 0;

// "-1" means no label, however it is spelt, so the next audit would refuse it as a class.
function newClassFault(name) {
  if (!audit.newClass) return "These labels cannot have a new class.";
  if (/^-1([.,]0+(e\+00)?|\.)?$/i.test(name.normalize("NFKC"))) return `${name} means no label.`;
  return new RegExp(audit.newClass).test(name) ? "" : "A class here is a whole number.";
}

function openPicker() {
  byId("query").value = "";
  findMatches();
  byId("picker").showModal();
}

function findMatches() {
  const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const typed = byId("query").value.trim().replace(/\s+/g, " ");
  const query = plain(typed);
  const card = cards[tab.place];
  const nearby = [card.other, ...card.neighbours.map((group) => group.code)].filter((c) => c >= 0);
  const codes = new Set([...nearby, ...audit.classes.keys()]);
  const known = [
    ...[...codes].map((code) => ({ name: audit.classes[code], given: { code } })),
    ...newClasses().map((name) => ({ name, given: { newClass: name } })),
  ];
  const distance = ({ name }) => (plain(name) !== query) + !plain(name).startsWith(query);
  const found = known
    .filter(({ name }) => query.split(" ").every((word) => plain(name).includes(word)))
    .sort((a, b) => distance(a) - distance(b));
  matches = found.slice(0, MOST_MATCHES);
  // A new class is never the first choice, so that a slip of the finger does not make one.
  chosen = matches.length ? 0 : -1;
  const isNew = typed && !found.some(({ name }) => plain(name) === query);
  const fault = isNew ? newClassFault(typed) : "";
  if (isNew && !fault) matches.push({ name: `New class: ${typed}`, given: { newClass: typed } });
  const cut = `These are ${MOST_MATCHES} of ${found.length} classes. Type more to find the others.`;
  byId("picker-hint").textContent = found.length > MOST_MATCHES ? cut : fault;
  showMatches();
}

function showMatches() {
  const options = matches.map(({ name }, k) =>
    element(
      "li",
      { id: `match${k}`, role: "option", ariaSelected: k === chosen, onclick: (e) => pick(k, e) },
      name,
    ),
  );
  byId("matches").replaceChildren(...options);
  byId("query").setAttribute("aria-activedescendant", `match${chosen}`);
  options[chosen]?.scrollIntoView({ block: "nearest" });
}

function pick(k, event) {
  byId("picker").close();
  byId("query").blur();
  lastAnswer = { input: "", time: 0 }; // The picker was opened on this card, so it has been seen.
  answer(matches[k].given, event);
}

function onPickerKey(event) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !(move || event.key === "Enter")) return;
  event.preventDefault();
  if (move) {
    chosen = Math.max(0, Math.min(chosen + move, matches.length - 1));
    showMatches();
  } else if (chosen >= 0) {
    pick(chosen, event);
  }
}

// ---- Start ----

byId("begin").onclick = () => go(tab.place);
byId("save").onclick = save;
byId("undo").onclick = undo;
byId("back").onclick = () => go(tab.place - 1);
byId("forward").onclick = () => go(tab.place + 1);
byId("labels-start").onclick = () => go(0);
byId("edges-start").onclick = () => go(audit.labels.length);
byId("query").oninput = findMatches;
byId("query").onkeydown = onPickerKey;
byId("cancel").onclick = () => byId("picker").close();
addEventListener("keydown", onKey);
addEventListener("storage", onOtherTab);
addEventListener("beforeunload", (event) => {
  if (!isStored && !isSaved()) event.preventDefault();
});
load();
byId("review").hidden = false;
show();
