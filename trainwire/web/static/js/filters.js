// The framework, algorithm and version that narrow a list. The runs and the graph each have their own.

import { get } from "./api.js";
import { fill, h } from "./dom.js";

/** Fires "change". */
export class Filters extends EventTarget {
  #selects = ["framework", "algorithm", "version"].map((name) => {
    const label = name[0].toUpperCase() + name.slice(1);
    return h("select", { name, "aria-label": label, onchange: () => this.#changed() }, h("option", { value: "" }, label));
  });
  #note = h("p.note");
  element = h(".filters", { role: "group", "aria-label": "Filters" },
    h("", { onpointerenter: () => this.#load(), onfocusin: () => this.#load() }, this.#selects), this.#note);

  constructor() {
    super();
    this.#load();
  }

  get values() {
    return Object.fromEntries(this.#selects.map(({ name, value }) => [name, value]));
  }

  get isSet() {
    return this.#selects.some(({ value }) => value);
  }

  #changed() {
    const clear = () => {
      for (const select of this.#selects) select.value = "";
      this.#changed();
    };
    for (const select of this.#selects) select.classList.toggle("is-set", Boolean(select.value));
    fill(this.#note, this.isSet && [`Only ${Object.values(this.values).filter(Boolean).join(", ")}. `, h("button.small", { onclick: clear }, "Clear")]);
    this.dispatchEvent(new Event("change"));
  }

  async #load() {
    const choices = await get("graph/filters").catch(() => null); // the list of runs reports an outage
    for (const select of choices ? this.#selects : []) {
      const known = [...select.options].map((option) => option.value);
      select.append(...choices[`${select.name}s`].filter((value) => !known.includes(value)).map((value) => h("option", { value }, value)));
    }
  }
}
