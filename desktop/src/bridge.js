// All that the page can reach. Each message to the main process is "VERB CONNECTION FRAME".
(() => {
  const connections = new Map();
  // A reloaded page must not be given what was meant for the one before it.
  let last = crypto.getRandomValues(new Uint32Array(1))[0] * 2 ** 16;

  const connect = (onFrame, onClose) => {
    const id = ++last;
    connections.set(id, { onFrame, onClose });
    window.ipc.postMessage(`open ${id} `);
    return {
      send: (text) => window.ipc.postMessage(`send ${id} ${text}`),
      close: () => window.ipc.postMessage(`close ${id} `),
    };
  };

  // The main process then asks the user, in a dialog of its own.
  const askForScreen = (session, title) => window.ipc.postMessage(`screen 0 ${session} ${title}`);

  // The main process calls this. No frames means that the connection has ended.
  const receive = (id, frames) => {
    const connection = connections.get(id);
    if (frames.length === 0) {
      connections.delete(id);
      connection?.onClose();
    }
    for (const frame of frames) {
      try {
        connection?.onFrame(frame);
      } catch (error) {
        reportError(error);
      }
    }
  };

  Object.defineProperty(window, "rutterBridge", { value: Object.freeze({ connect, askForScreen }) });
  Object.defineProperty(window, "rutterReceive", { value: receive });
  window.ipc.postMessage("reset 0 ");
})();
