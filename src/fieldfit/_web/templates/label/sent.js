// The answers of a page that was sent as a file: kept by the browser, and saved as a table.

function sentAnswers() {
  const FORMULA = /^'*[=+\-@\t\r]/;
  const { images, ids } = data;
  const entry = ({ key }) => `fieldfit-${hash(data.classes.map(({ name }) => name).join("\n"))}-${key}`;
  const answers = images.map((_, place) => data.labels[place] || null);
  let saved = null;

  function hash(text) {
    let sum = 0x811c9dc5; // FNV-1a
    for (const byte of new TextEncoder().encode(text)) sum = Math.imul(sum ^ byte, 0x01000193);
    return (sum >>> 0).toString(16).padStart(8, "0");
  }

  function withStorage(use) {
    try {
      use(localStorage);
    } catch {
      $("no-storage").hidden = false;
    }
  }

  function state() {
    withStorage((storage) =>
      images.forEach((image, place) => {
        const kept = storage.getItem(entry(image));
        if (kept !== null) answers[place] = JSON.parse(kept);
      }),
    );
    const next = answers.indexOf(null);
    $("stale").hidden = saved === null || saved === csv();
    return { answers: [...answers], next: next < 0 ? null : next, total: images.length };
  }

  function store(place, label) {
    answers[place] = label;
    withStorage((storage) => storage.setItem(entry(images[place]), JSON.stringify(label)));
  }

  function cell(text) {
    const guarded = FORMULA.test(text) ? `'${text}` : text;
    return /[",;|\t\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
  }

  // An image that was not seen has no row, since an empty label means a skip.
  function csv() {
    const row = ({ path }, place) => [path, answers[place], ...ids.slice(place, place + 1)].map(cell);
    const rows = images.flatMap((image, place) => (answers[place] === null ? [] : [row(image, place)]));
    return [`path,label${ids.length ? ",id" : ""}`, ...rows, ""].join("\n");
  }

  function rowsOf(text) {
    const mark = /^"?path"?([,;\t])/i.exec(text)?.[1] ?? ",";
    const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${mark}\r\n]*))(${mark}|\r?\n|$)`, "g");
    const rows = [[]];
    for (const [, quoted, bare, end] of text.matchAll(cells)) {
      const value = quoted?.replaceAll('""', '"') ?? bare;
      rows.at(-1).push(value.startsWith("'") && FORMULA.test(value) ? value.slice(1) : value);
      if (end !== mark) rows.push([]);
    }
    return rows;
  }

  return {
    state: async () => state(),
    addresses: (place) => [images[place].uri],
    async answer(place, label) {
      store(place, label);
      return state();
    },
    // Other labels give another name. So when a browser renames a repeat, the first is its equal.
    finish() {
      saved = csv();
      const name = `labels-${answers.filter(Boolean).length}-of-${images.length}-${hash(saved)}.csv`;
      const href = URL.createObjectURL(new Blob([saved], { type: "text/csv;charset=utf-8" }));
      element("a", { href, download: name }).click();
      [$("saved-name").textContent, $("saved-text").value, $("stale").hidden] = [name, saved, true];
      $("saved").showModal();
    },
    async load(file, spelling) {
      const places = new Map(images.map(({ path }, place) => [path.trim(), place]));
      const rows = rowsOf(await file.text()).filter(([path]) => places.has(path?.trim()));
      if (!rows.length) throw new Error(`${file.name} names none of these images. Choose a file that this page saved.`);
      for (const [path, label = ""] of rows) {
        const place = places.get(path.trim());
        if (label.trim() || answers[place] === null) store(place, label.trim() && spelling(label));
      }
      return state();
    },
  };
}

