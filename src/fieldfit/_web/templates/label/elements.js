"use strict";
// What all parts of the page share. The scripts are joined into one, in the order of label_page.py.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

// An answer is a class's name, `data.none`, SKIPPED, or null while there is none.
const SKIPPED = "";

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Browsers do not take an underscore or a slash for the end of a word.
const wrappable = (text) =>
  element("bdi", {}, ...text.split(/(?<=[_/])/).flatMap((part) => [part, element("wbr", {})]));

const folded = (text) =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replace(/[\s_]+/g, " ").trim();

function say(problem) {
  $("problem").textContent = problem;
  $("problem").hidden = !problem;
}

