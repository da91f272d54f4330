// Draws the card on show, its buttons and the progress. The page joins this to review.js.
"use strict";

const byId = (id) => document.getElementById(id);
const box = (className, ...children) => element("div", { className }, ...children);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A card colours two classes, the `pair` that it is about.
const tone = (code, pair) =>
  code < 0 ? "none" : (["first", "second"][pair.indexOf(code)] ?? "rest");

const NO_CLASS = { [-1]: "no label", [-2]: "label removed" };

function chip(code, pair, names = audit.classes) {
  const name = element("bdi", {}, names[code] ?? NO_CLASS[code]);
  const title = audit.classes[code] ?? "";
  return element("span", { className: `class ${tone(code, pair)}`, title }, name);
}

// Long text is set smaller or lower down, so that the classes stay in view.
const isLong = (text) => text.length > 100;
const longDetails = (node) =>
  isLong(node.details) && element("p", { className: "details", dir: "auto" }, node.details);

function heading(node) {
  const id = element("span", { className: "id quiet" }, "id ", element("bdi", {}, node.id));
  return [
    element(
      "h3",
      { dir: "auto", className: isLong(node.title) ? "long" : "" },
      node.title || node.id,
    ),
    element("p", {}, node.title && id, !isLong(node.details) && element("bdi", {}, node.details)),
  ];
}

function neighbours(node, pair) {
  const bar = box("bar");
  const groups = node.neighbours.map(({ code, size, names }) => {
    const share = bar.appendChild(box(tone(code, pair)));
    share.style.flexGrow = size / node.degree;
    const items = names.map((name) => element("li", { dir: "auto", title: name }, name));
    const head = element("p", {}, chip(code, pair), ` ${size.toLocaleString("en")}`);
    return element("div", {}, head, element("ul", {}, ...items));
  });
  const rest = node.degree - node.neighbours.reduce((sum, group) => sum + group.size, 0);
  const total =
    count(node.degree, "neighbour") +
    (rest ? `, ${rest.toLocaleString("en")} of them in classes not shown` : "");
  return [element("h4", {}, total), node.degree && bar, box("groups", ...groups)];
}

function labelCard(card) {
  const pair = [card.label, card.other];
  const fact = (name, ...content) => element("div", {}, element("h4", {}, name), ...content);
  const said = card.said.map(([source, code]) =>
    element("span", { className: "said" }, element("bdi", {}, source), " ", chip(code, pair)),
  );
  if (card.moreSaid) said.push(element("span", { className: "said" }, `and ${card.moreSaid} more`));
  return [
    ...heading(card),
    box(
      "facts",
      fact("Label", chip(card.label, pair)),
      card.other >= 0 &&
        fact(card.label < 0 ? "Best class" : "Best other class", chip(card.other, pair)),
      card.chance && fact("Chance it is wrong", card.chance),
      card.isSpotCheck && fact("Spot check", "Drawn at random"),
      said.length && fact("What each source said", ...said),
    ),
    longDetails(card),
    ...neighbours(card, pair),
  ];
}

function edgeCard(card) {
  const pair = card.ends.map((end) => end.label);
  const ends = card.ends.map((end) =>
    box(
      "end",
      ...heading(end),
      element("p", {}, chip(end.label, pair)),
      longDetails(end),
      ...neighbours(end, pair),
    ),
  );
  const facts = [
    `${card.chance} likely to be spurious`,
    `${count(card.shared, "neighbour")} in common`,
    ...card.kinds,
  ];
  return [
    element("p", {}, element("b", {}, "Is this edge real? "), facts.join(" · ")),
    box("ends", ...ends),
  ];
}

function noteField(place) {
  const field = element("input", {
    id: "note",
    placeholder: "Add a note (N)",
    ariaLabel: "Note",
    autocomplete: "off",
  });
  field.value = noteOf(place);
  field.oninput = () => {
    share(`note ${place}`, field.value);
    share("isSaved", false);
    showProgress();
  };
  field.onkeydown = (event) => {
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) field.blur();
  };
  return field;
}

function lastCard() {
  const first = cards.findIndex((_, place) => !isVerdict(stepOf(place)));
  return [
    element("h3", {}, cards.length ? "That was the last card" : "Nothing is left to review"),
    element(
      "p",
      {},
      "Save the verdicts, and run the audit again with ",
      element("code", {}, nextOptions()),
      ".",
    ),
    first >= 0 &&
      element("button", { onclick: () => go(first) }, "Go to the first card without a verdict"),
  ];
}

function standing(place, step = stepOf(place)) {
  const name = step?.newClass ?? audit.classes[step?.code];
  return { keep: "kept", change: `changed to ${name}`, remove: "removed", skip: "skipped" }[
    outcome(place, step)
  ];
}

function button({ key, text, code, run }, pair) {
  const name = code !== undefined && chip(code, pair, audit.shortClasses);
  const properties = { id: `key-${key}`, onclick: run, ariaKeyShortcuts: key };
  return element("button", properties, element("kbd", {}, key.toUpperCase()), text, name);
}

function showProgress() {
  for (const [kind, offset] of [
    ["labels", 0],
    ["edges", audit.labels.length],
  ]) {
    const places = audit[kind].map((_, k) => offset + k);
    const done = places.filter((place) => isVerdict(stepOf(place))).length;
    const marks = places.map((place) =>
      element("i", {
        className: outcome(place) + (place === tab.place ? " here" : ""),
        onclick: () => go(place),
      }),
    );
    byId(`${kind}-count`).textContent = `${done} of ${places.length}`;
    byId(`${kind}-marks`).replaceChildren(...marks);
    byId(kind).hidden = !places.length;
  }
  const last = tab.history.at(-1);
  const node = last && cards[last.place];
  const name = last && (node.ends ?? [node]).map((end) => end.title || end.id).join(" – ");
  byId("last").replaceChildren(
    ...(last ? [element("bdi", {}, name), `: ${standing(last.place, last.given)}`] : []),
  );
  byId("undo").disabled = !last;
  byId("save").classList.toggle("due", !isSaved());
  byId("options").textContent = nextOptions();
  byId("unstored").hidden = isStored;
}

function showCard() {
  const { place } = tab;
  const card = cards[place];
  const mark = standing(place) + (isContested ? " in another tab" : "");
  const content = card
    ? [
        stepOf(place) && element("p", { className: `standing ${outcome(place)}` }, mark),
        ...(isEdge(place) ? edgeCard(card) : labelCard(card)),
        card.earlierNote &&
          element("p", { className: "warning" }, `Earlier note: ${card.earlierNote}`),
      ]
    : lastCard();
  byId("card").replaceChildren(...content.filter(Boolean));
  showProgress();
}

function show() {
  const card = cards[tab.place];
  const focused = document.activeElement.id;
  const pair = [card?.label, card?.other];
  showCard();
  byId("card").scrollTop = 0;
  byId("answers").replaceChildren(...answers().map((action) => button(action, pair)));
  byId("digits").replaceChildren(...digits().map((action) => button(action, pair)));
  byId("writing").replaceChildren(...(card ? [noteField(tab.place)] : []));
  if (focused.startsWith("key-")) byId(focused)?.focus({ preventScroll: true });
}
