import { createAtom } from '@xstate/store'

// A cookie would go to every port of this host, and localStorage would outlive the server for whatever takes its port
// next. So the token lives as long as its tab, and a new tab asks the open ones.
const KEY = 'belay-token'
const tabs = new BroadcastChannel(KEY)
const refusals = new Set<string | null>()
const askOtherTabs = () => tabs.postMessage(null)

export const token = createAtom(sessionStorage.getItem(KEY))
/** Whether the server has turned down the last token that was tried. */
export const wasRefused = createAtom(false)

function keep(given: string) {
  sessionStorage.setItem(KEY, given)
  wasRefused.set(false)
  token.set(given)
}

/** Takes a token, or a link that has one. */
export function offerToken(text: string): void {
  const given = text.trim().replace(/^\S*#token=/, '')
  if (!/^[!-~]+$/.test(given)) return wasRefused.set(true)
  keep(given)
  tabs.postMessage(given)
}

export function noteRefusal(refused: string | null): void {
  if (refused !== token.get()) return
  sessionStorage.removeItem(KEY)
  wasRefused.set(true)
  token.set(null)
  refusals.add(refused)
  askOtherTabs()
}

tabs.addEventListener('message', ({ data }: MessageEvent<string | null>) => {
  if (data === null && token.get()) tabs.postMessage(token.get())
  if (data !== null && !token.get() && !refusals.has(data)) keep(data)
})
if (!token.get()) askOtherTabs()
