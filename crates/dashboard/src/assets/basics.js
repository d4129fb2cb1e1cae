// What the other scripts share. The server sends them all as one, in the order that `routes.rs` has.
// Users' text arrives as markup that the server has escaped, or is set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

// The document listens, since a refresh may bring any element.
const on = (type, selector, handle) => document.addEventListener(type, (event) => event.target.matches?.(selector) && handle(event));
