const url = location.pathname;

function request({ answer }) {
  return { session: query.session, answer };
}

function done() {
  if (window.onAuthDone) {
    window.onAuthDone();
  } else if (window.opener && window.opener.postMessage) {
    window.opener.postMessage("authDone", "*");
  }
}
