"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const search = $("search"); // null where every class has a button

const NONE = -1; // an answer is the index of a class, or NONE, or null while there is no label
const MOST_MATCHES = 100;
const WORK_KEY = `fieldfit-labels-${data.digest}`;

// State

function recall(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function remember(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
  } catch {
    $("no-storage").hidden = false;
  }
}

// `at` runs to one past the last image. `saved` is the name of the last file saved.
const state = recall(WORK_KEY) ?? {
  open: 0,
  work: data.sheets.map(({ images }) => ({ at: 0, answers: images.map(() => null), saved: null })),
};
const sheet = () => data.sheets[state.open];
const work = () => state.work[state.open];
const finished = () => work().at === sheet().images.length;
const labelled = () => work().answers.filter((answer) => answer !== null).length;

// The saved file

function csv() {
  const cell = (answer) => (answer === NONE ? data.noneCell : (data.classes[answer]?.cell ?? ""));
  const { images, ids } = sheet();
  const row = (image, at) => [data.images[image].cell, cell(work().answers[at]), ...(ids ? [ids[at]] : [])];
  return [`path,label${ids ? ",id" : ""}`, ...images.map(row), ""].join("\n");
}

// Other labels give another name. So when a browser renames a repeat, the first file is its equal.
function fileName() {
  let hash = 0x811c9dc5; // FNV-1a
  for (const byte of new TextEncoder().encode(data.digest + csv())) {
    hash = Math.imul(hash ^ byte, 0x01000193);
  }
  const digest = (hash >>> 0).toString(16).padStart(8, "0");
  return `${sheet().kind}-${labelled()}-of-${sheet().images.length}-${digest}.csv`;
}

// Drawing

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Browsers do not take an underscore or a slash for the end of a word.
const wrappable = (text) => text.split(/(?<=[_/])/).flatMap((part) => [part, element("wbr", {})]);
const className = (index) => element("bdi", {}, ...wrappable(data.classes[index].text));
const answerText = (answer, otherwise) =>
  answer === NONE ? "None of these" : (data.classes[answer]?.text ?? otherwise);

function draw() {
  const { kind, images } = sheet();
  const { at, answers } = work();
  for (const other of data.sheets) {
    $(`sheet-${other.kind}`).setAttribute("aria-current", other.kind === kind);
    $(`purpose-${other.kind}`).hidden = other.kind !== kind;
  }
  $("empty").hidden = images.length > 0;
  $("work").hidden = images.length === 0;
  if (images.length === 0) {
    $("spoken").textContent = $("empty").textContent;
    return;
  }

  const position = finished() ? "Finished" : `Image ${at + 1} of ${images.length}`;
  $("position").textContent = position;
  $("count").textContent = `${labelled()} labelled`;
  Object.assign($("progress"), { max: images.length, value: labelled() });
  for (const id of ["figure", "question", "none", "skip"]) $(id).hidden = finished();
  $("end").hidden = !finished();
  $("back").setAttribute("aria-disabled", at === 0);
  const previous = element("bdi", {}, answerText(answers[at - 1], "skipped"));
  $("previous").replaceChildren(...(at > 0 ? ["Previous image: ", previous] : []));
  if (!finished()) drawQuestion(data.images[images[at]], answers[at], position);
  const now = finished() ? $("end").textContent : `Label: ${$("current").textContent}.`;
  $("spoken").textContent = `${position}. ${now}`;
  drawSaved();
}

function drawQuestion(image, answer, position) {
  Object.assign($("image"), { src: image.uri, alt: position });
  $("image").classList.toggle("blocky", image.blocky);
  $("path").replaceChildren(...wrappable(image.text));
  $("current").textContent = $("current").title = answerText(answer, "not chosen yet");
  $("current").classList.toggle("given", answer !== null);
  $("clear").hidden = answer === null;
  $("skip-text").textContent = answer === null ? "Skip" : "Next";
  $("none").setAttribute("aria-pressed", answer === NONE);
  data.keys.forEach((_, index) => $(`class-${index}`).setAttribute("aria-pressed", answer === index));
  if (search) {
    search.value = "";
    drawMatches();
  }
}

function drawSaved() {
  const { saved } = work();
  const fresh = saved === fileName();
  $("saved").hidden = !fresh;
  $("stale").hidden = fresh || saved === null;
  $("saved-name").textContent = fresh ? saved : "";
}

// Type-ahead

const folded = (text) =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replace(/[\s_]+/g, " ").trim();
const foldedNames = data.classes.map(({ text }) => folded(text));
let matches = [];
let active = -1;

// The best come first. Before anything is typed, those are the classes already used.
function matching(typed) {
  const query = folded(typed);
  const words = query.split(" ");
  const used = new Set(work().answers);
  const rank = (name, index) => {
    if (!query) return used.has(index) ? 0 : 1;
    if (name === query) return data.classes[index].text === typed ? 0 : 1;
    if (name.startsWith(query)) return 2;
    return words.every((word) => ` ${name}`.includes(` ${word}`)) ? 3 : 4;
  };
  const ranked = [[], [], [], [], []];
  foldedNames.forEach((name, index) => {
    if (words.every((word) => name.includes(word))) ranked[rank(name, index)].push(index);
  });
  return ranked.flat();
}

function drawMatches() {
  const all = matching(search.value);
  matches = all.slice(0, MOST_MATCHES);
  const option = (index) => {
    const item = element("li", { id: `class-${index}`, role: "option" }, className(index));
    item.onclick = () => choose(index);
    return item;
  };
  $("matches").replaceChildren(...matches.map(option));
  $("matches").scrollTop = 0;
  const count = `${all.length.toLocaleString("en")} ${all.length === 1 ? "class" : "classes"}`;
  const more = all.length > matches.length ? ". Type to narrow the list." : "";
  $("found").textContent = all.length ? count + more : "No class matches.";
  // With nothing typed nothing is active, so that a stray Enter labels nothing.
  activate(search.value.trim() && all.length ? 0 : -1);
}

function activate(place) {
  active = place;
  const options = [...$("matches").children];
  options.forEach((option, own) => option.setAttribute("aria-selected", own === place));
  search.setAttribute("aria-activedescendant", options[place]?.id ?? "");
  options[place]?.scrollIntoView({ block: "nearest" });
}

// Actions

function update() {
  remember(WORK_KEY, state);
  draw();
}

function go(at) {
  work().at = Math.max(0, Math.min(at, sheet().images.length));
  update();
  if (finished()) return $("save").focus();
  $("figure").scrollIntoView({ block: "nearest" });
  focusSearch();
}

// On a touch screen the keyboard would cover the image.
function focusSearch() {
  if (!matchMedia("(pointer: coarse)").matches) search?.focus({ preventScroll: true });
}

function choose(answer) {
  if (finished()) return;
  work().answers[work().at] = answer;
  go(work().at + 1);
}

function clear() {
  if (finished()) return;
  if (document.activeElement === $("clear")) $("skip").focus(); // it is about to be hidden
  work().answers[work().at] = null;
  go(work().at);
}

function save() {
  work().saved = fileName();
  const href = URL.createObjectURL(new Blob([csv()], { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: work().saved }).click();
  update();
  $("saved").scrollIntoView({ block: "nearest" });
}

const back = () => go(work().at - 1);
const skip = () => go(work().at + 1);
const none = () => choose(NONE);

// Keys

const shortcuts = new Map([
  ["arrowleft", back],
  ["arrowright", skip],
  ["delete", clear],
  [$("none").getAttribute("aria-keyshortcuts").toLowerCase(), none],
  ...data.keys.map((key, index) => [key, () => choose(index)]),
]);

function actionOf(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) {
    return key === "s" && !event.altKey ? save : null;
  }
  if (event.target === search) {
    if (key === "arrowdown") return () => activate(Math.min(active + 1, matches.length - 1));
    if (key === "arrowup") return () => activate(active > 0 ? active - 1 : active);
    if (key === "enter" && active >= 0) return () => choose(matches[active]);
    if (key === "escape") return draw;
    if (search.value) return null; // the other keys edit the text
  }
  return shortcuts.get(key);
}

document.onkeydown = (event) => {
  if (!event.key || event.isComposing || $("work").hidden) return;
  const action = actionOf(event);
  // A key held a moment too long must not label images that nobody has seen.
  const held = event.repeat && !/^Arrow(Up|Down)$/.test(event.key);
  if (action || (held && event.key === "Enter")) event.preventDefault();
  if (action && !held) action();
  const typing = /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (!action && typing) search?.focus();
};

// Start

data.keys.forEach((key, index) => {
  const attributes = { id: `class-${index}`, "aria-keyshortcuts": key };
  const hint = key === data.classes[index].text ? [] : [element("kbd", { "aria-hidden": true }, key)];
  const button = element("button", attributes, ...hint, className(index));
  button.onclick = () => choose(index);
  $("classes").append(button);
});
const names = data.keys.map((_, index) => data.classes[index].text);
$("classes")?.classList.toggle("long", names.some((name) => /[^\s_/-]{13}|.{30}/s.test(name)));
$("classes")?.classList.toggle("short", names.every((name, index) => name === data.keys[index]));

data.sheets.forEach(({ kind }, index) => {
  $(`sheet-${kind}`).onclick = () => {
    state.open = index;
    update();
    focusSearch();
  };
});
for (const [id, action] of Object.entries({ back, skip, none, clear, save })) {
  $(id).onclick = action;
}
if (search) search.oninput = drawMatches;
// Otherwise a second tab of this page would overwrite the labels given in the first.
window.onstorage = ({ key }) => {
  if (key !== WORK_KEY) return;
  Object.assign(state, recall(WORK_KEY));
  draw();
};

update();
focusSearch();
