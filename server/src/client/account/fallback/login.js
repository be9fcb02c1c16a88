const url = "/_matrix/client/v3/login";
window.matrixLogin ??= {};

function request({ user, answer }) {
  const credentials = { type: "m.login.password", identifier: { type: "m.id.user", user }, password: answer };
  return { ...query, refresh_token: query.refresh_token === "true", ...credentials };
}

function done(response) {
  window.matrixLogin.onLogin?.(response);
}
