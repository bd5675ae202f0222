// Choosing a class: by a button, or by typing where there are many.

const picker = (() => {
  const MOST_MATCHES = 100;
  const search = $("search"); // null where every class has a button
  let [classes, matches, active] = [[], [], -1];
  let pick = () => {};

  // The order hangs on the typed text alone, so that a class stays where it was.
  function matching(typed) {
    const query = folded(typed);
    const words = query.split(" ");
    const rank = ({ plain, text }) => {
      if (plain === query) return text === typed ? 0 : 1;
      if (plain.startsWith(query)) return 2;
      return words.every((word) => ` ${plain}`.includes(` ${word}`)) ? 3 : 4;
    };
    const found = classes.filter(({ plain }) => words.every((word) => plain.includes(word)));
    return found.sort((one, other) => rank(one) - rank(other));
  }

  function caption({ text, description }) {
    return element("span", {}, wrappable(text), ...(description ? [element("small", {}, description)] : []));
  }

  function drawMatches() {
    const all = matching(search.value);
    matches = all.slice(0, MOST_MATCHES);
    const option = (each, place) => {
      const item = element("li", { id: `match-${place}`, role: "option" }, caption(each));
      item.onclick = (event) => pick(each.name, event);
      return item;
    };
    $("matches").replaceChildren(...matches.map(option));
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

  function button(each, index) {
    const key = data.keys[index];
    const hint = key && key !== each.text ? [element("kbd", { "aria-hidden": true }, key)] : [];
    const made = element("button", { id: `class-${index}` }, ...hint, caption(each));
    if (key) made.setAttribute("aria-keyshortcuts", key);
    made.onclick = (event) => pick(each.name, event);
    return made;
  }

  if (search) search.oninput = drawMatches;
  return {
    search,
    draw(all, answer, onPick) {
      const changed = all.length !== classes.length || all.some((each, k) => each.name !== classes[k].name);
      pick = onPick;
      if (changed) classes = all.map((each) => ({ ...each, plain: folded(each.text) }));
      if (search) {
        search.value = "";
        return drawMatches();
      }
      if (changed) $("classes").replaceChildren(...classes.map(button));
      classes.forEach(({ name }, k) => $(`class-${k}`).setAttribute("aria-pressed", name === answer));
    },
    // What a key does in the search box. Null leaves it to the box, and undefined to the page.
    action(key) {
      if (key === "arrowdown") return () => activate(Math.min(active + 1, matches.length - 1));
      if (key === "arrowup") return () => activate(active > 0 ? active - 1 : active);
      if (key === "enter" && active >= 0) return () => pick(matches[active].name);
      return search.value && key !== "escape" ? null : undefined;
    },
  };
})();

