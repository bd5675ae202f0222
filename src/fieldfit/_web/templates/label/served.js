// The answers of a page that the command serves: each is on disk before the page moves on.

function servedAnswers() {
  const GONE = "fieldfit has stopped. Your answers so far are stored: give the same command again to go on.";
  const ENDINGS = {
    done: "The run is finished. The terminal has the result.",
    failed: "The run failed, and the terminal says why. Your answers are stored.",
  };

  async function call(name, content) {
    const options = content ? { method: "POST", body: JSON.stringify(content) } : {};
    const response = await fetch(name, options).catch(() => Promise.reject(new Error(GONE)));
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  async function follow(progress) {
    if (!$("work").hidden) [$("work").hidden, $("training").hidden] = [true, false];
    else return;
    for (; progress.stage === "training"; progress = await call("progress")) {
      $("step").textContent = progress.step ?? "Preparing";
      if (progress.total) Object.assign($("trained"), { max: progress.total, value: progress.done });
    }
    if (progress.stage === "report") return location.replace("report");
    [$("step").textContent, $("trained").hidden] = [ENDINGS[progress.stage], true];
  }

  return {
    async state() {
      const state = await call("state");
      if (state.stage !== "asking") follow({ stage: "training" }).catch(({ message }) => say(message));
      return state;
    },
    addresses: (place) => [`image/${place}`, `image/${place}?whole`],
    answer: (place, label) => call("answer", { place, label }),
    finish: async () => follow(await call("finish", {})),
  };
}

