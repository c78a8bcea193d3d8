// Texts and labels only ever reach the page through textContent, so they are never read as HTML.
const SHOWN_LABELS = 200, NUMBERED_LABELS = 9, ROWS_FOR_ADVICE = 50, SMALL_GAIN = 0.02;
const WHY = {
  suggested: "Chosen to teach the model most.",
  random: "Drawn at random, to measure the guesses.",
  audit: "Its label may be wrong.",
};
const part = (id) => document.getElementById(id);
const search = part("search");
const percent = (share) => `${Math.round(100 * share)}%`;
const searchable = (name) => name.normalize("NFKD").replace(/\p{Diacritic}/gu, "").replace(/[\s_-]+/g, " ").trim().toLowerCase();
let state = null, options = [], marked = 0, ticked = new Set(), busy = false;

function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function say(problem) {
  Object.assign(part("problem"), { textContent: problem, hidden: !problem });
}

async function call(path, body) {
  const headers = { "X-Labelemb": "1", "Content-Type": "application/json" };
  const reply = await fetch(`api/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  return [reply.ok, await reply.json()];
}

// A key pressed before the next text is shown must not answer it unseen.
async function send(path, body) {
  if (busy) return;
  busy = true;
  try {
    const [ok, content] = await call(path, body);
    say(ok ? "" : content.detail);
    show(ok ? content : (await call("state"))[1]);
  } catch {
    say("The server does not answer, so that was not saved. Earlier answers are safe. Run the same command again, and go on here.");
  } finally {
    busy = false;
  }
}

const answer = (labels) => state?.text != null && send("answer", { text: state.text, labels });
const undo = () => state?.last && send("undo", {});

function show(next) {
  state = next;
  ticked = new Set(state.tags ? state.ticked : []);
  const done = state.text === null, checking = state.to_check !== null;
  const left = checking ? `${state.to_check.toLocaleString()} left to check · ` : "";
  part("progress").textContent = `${left}${state.labelled.toLocaleString()} labelled, in ${state.file}`;
  const given = state.given ? ` It has: ${state.given.join(", ") || "no tags"}.` : "";
  part("why").textContent = done ? "" : WHY[state.origin] + given;
  part("text").textContent = done ? "There are no more texts. You can close this page." : state.text;
  part("text").scrollTop = 0;
  part("choices").hidden = part("none").hidden = part("skip").hidden = done;
  part("save").hidden = done || !state.tags;
  part("undo").disabled = !state.last;
  part("labels").className = state.tags ? "tags" : "";
  part("labels").ariaMultiSelectable = state.tags;
  part("last").textContent = state.last ? `Last: ${inWords(state.last.target)} ← ${state.last.text.slice(0, 200)}` : "";
  part("estimate").hidden = checking;
  showEstimate(state.estimate);
  endSearch();
}

function inWords(target) {
  return target === null ? "skipped" : [target].flat().join(", ") || "no tags";
}

function showEstimate(estimate) {
  if (!estimate) {
    part("accuracy").textContent = "Every fifth text is drawn at random. After ten of those, an estimate appears here.";
    part("trend").textContent = "";
    return;
  }
  const { accuracy, low, high, rows, earlier, recent } = estimate;
  part("accuracy").replaceChildren(
    element("b", `About ${percent(accuracy)} right`),
    `, and probably between ${percent(low)} and ${percent(high)}, judged on ${rows} random texts.`,
  );
  const advice = accuracy - earlier > SMALL_GAIN ? "More labels still help." : "That is no clear gain.";
  const trend = `Without the last ${recent} labels it would be ${percent(earlier)}. ${advice} `;
  part("trend").textContent = `${rows < ROWS_FOR_ADVICE ? "" : trend}If ${percent(low)} is good enough, you can stop.`;
}

function matching(query) {
  const made = [...ticked].filter((name) => !state.labels.some((label) => label.name === name));
  const labels = [...made.map((name) => ({ name, description: "" })), ...state.labels];
  const wanted = searchable(query), words = wanted.split(" ");
  const holds = (text) => words.every((word) => searchable(text).includes(word));
  const exact = labels.filter(({ name }) => query && searchable(name) === wanted);
  const inOrder = labels.filter(({ name }) => searchable(name).includes(wanted));
  const named = labels.filter(({ name }) => holds(name));
  const described = labels.filter(({ description }) => holds(description));
  const found = [...new Set([...exact, ...inOrder, ...named, ...described])].slice(0, SHOWN_LABELS);
  return query && !exact.length ? [...found, { name: query, description: "make this new label" }] : found;
}

function showLabels() {
  options = matching(search.value.trim());
  part("labels").replaceChildren(...options.map(({ name, description }, at) => {
    const item = element("li"), words = element("span");
    const note = state.given?.includes(name) ? "its label now" : description;
    words.append(element("bdi", name), element("small", note));
    item.append(element("kbd", at < NUMBERED_LABELS && !search.value ? at + 1 : ""), words);
    return Object.assign(item, {
      id: `label-${at}`,
      role: "option",
      className: at === marked ? "marked" : "",
      ariaSelected: state.tags ? ticked.has(name) : at === marked,
      onclick: () => pick(at),
    });
  }));
  search.setAttribute("aria-activedescendant", `label-${marked}`);
}

function mark(at) {
  marked = Math.max(0, Math.min(at, options.length - 1));
  showLabels();
  part(`label-${marked}`)?.scrollIntoView({ block: "nearest" });
}

function endSearch() {
  search.value = "";
  document.activeElement.blur();
  part("labels").scrollTop = marked = 0;
  showLabels();
}

function pick(at) {
  const name = options[at]?.name;
  if (name === undefined) return;
  if (!state.tags) return answer([name]);
  if (!ticked.delete(name)) ticked.add(name);
  marked = at;
  search.value ? endSearch() : showLabels();
}

function actionFor({ key, ctrlKey, metaKey, altKey, target }) {
  const searching = target === search;
  if ((ctrlKey || metaKey) && key === "z" && !search.value) return undo;
  if (ctrlKey || metaKey || altKey || (target.tagName === "BUTTON" && ["Enter", " "].includes(key))) return null;
  const always = {
    ArrowDown: () => mark(marked + 1),
    ArrowUp: () => mark(marked - 1),
    Escape: endSearch,
    Enter: () => (state.tags && !search.value ? answer([...ticked]) : pick(marked)),
  };
  const outsideSearch = {
    ArrowLeft: undo,
    ArrowRight: () => answer(null),
    0: () => answer([]),
    " ": () => state.tags && pick(marked),
    "/": () => search.focus(),
  };
  return always[key] ?? (searching ? null : /^[1-9]$/.test(key) ? () => pick(key - 1) : outsideSearch[key]);
}

document.addEventListener("keydown", (event) => {
  if (!state || event.isComposing) return;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(event.key)) action(); // a held key answers only once
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    search.focus();
  }
});
search.oninput = () => mark(0);
part("undo").onclick = undo;
part("none").onclick = () => answer([]);
part("skip").onclick = () => answer(null);
part("save").onclick = () => answer([...ticked]);
await send("state");
