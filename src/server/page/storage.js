// The chats that this browser keeps for this server. IndexedDB has room for their images.

const STORE = "chats";
const ADDRESS = `quire ${location.pathname}`;

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database = null;

async function chats(mode) {
  if (!database) {
    const opening = indexedDB.open(ADDRESS);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id", autoIncrement: true });
    database = settled(opening);
  }
  return (await database).transaction(STORE, mode).objectStore(STORE);
}

// A chat with no `id` gets one. Gives the id once the chat is written.
export async function keepChat(chat) {
  const store = await chats("readwrite");
  const request = store.put(chat);
  return new Promise((resolve, reject) => {
    store.transaction.oncomplete = () => resolve(request.result);
    store.transaction.onabort = () => reject(store.transaction.error);
  });
}

export const keptChat = async (id) => settled((await chats("readonly")).get(id));
export const keptChats = async () => settled((await chats("readonly")).getAll());
export const forgetChat = async (id) => settled((await chats("readwrite")).delete(id));

// What this tab shows, so that a reload shows it again. A browser that blocks storage remembers nothing.
export function remembered(name, value) {
  try {
    if (value !== undefined) sessionStorage.setItem(`${ADDRESS} ${name}`, value);
    return sessionStorage.getItem(`${ADDRESS} ${name}`) ?? "";
  } catch {
    return value ?? "";
  }
}
