// Runs inside the webviews: tells the extension which link was followed.
/* global acquireVsCodeApi, document */

const vscode = acquireVsCodeApi();

function follow(event) {
  const link = event.target.closest("[data-target]");
  if (link) {
    event.preventDefault();
    vscode.postMessage({ target: Number(link.dataset.target) });
  }
}

// A click on a link must not take the focus. VS Code polls a webview's focus, and can hear of it
// after the jump, when it would make this page the active editor again.
document.addEventListener("mousedown", (event) => {
  if (event.target.closest("[data-target]")) {
    event.preventDefault();
  }
});
document.addEventListener("click", follow);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" || event.key === " ") {
    follow(event);
  }
});
