// Preloaded, so that server-everything takes the test's loopback socket instead of a port on every interface.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (_port, ready) {
  return listen.call(this, { fd: Number(process.argv.at(-1)) }, ready);
};
