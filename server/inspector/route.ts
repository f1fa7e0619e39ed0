import { createAtom } from '@xstate/store'
import { offerToken } from './token.js'

export const TABS = ['details', 'files', 'memory', 'state'] as const
const SETTLE_MS = 150

/** Everything that a link says. */
export interface Route {
  readonly id?: string
  /** The seq being looked at. Without it, the view follows the latest event. */
  readonly at?: number
  readonly tab?: (typeof TABS)[number]
  readonly path?: string
  readonly blame?: boolean
}

/** A name that is not UTF-8 has no form in a URL, so it goes as a JSON string, which the server reads too. */
export const quotePath = (path: string) => (/^"|\p{Cs}/u.test(path) ? JSON.stringify(path) : path)

function unquotePath(path: string | undefined) {
  try {
    return path?.startsWith('"') ? (JSON.parse(path) as string) : path
  } catch {
    return path
  }
}

export function linkTo({ id, at, tab, path, blame }: Route): string {
  if (id === undefined) return '#/'
  const fields = Object.entries({ at, tab, path: path && quotePath(path), blame }).filter(([, value]) => value)
  const query = new URLSearchParams(fields as string[][]).toString().replaceAll('%2F', '/')
  return `#/sessions/${id}${query && `?${query}`}`
}

function readAddress(): Route {
  if (location.hash.startsWith('#token=')) {
    offerToken(location.hash)
    history.replaceState(null, '', linkTo({}))
  }
  const [, id, query] = /^#\/sessions\/([\w-]+)(?:\?(.*))?/.exec(location.hash) ?? []
  const { at = '', tab, path, blame } = Object.fromEntries(new URLSearchParams(query))
  const seq = /^[1-9]\d*$/.test(at) ? Number(at) : undefined
  return { id, at: seq, tab: TABS.find((known) => known === tab), path: unquotePath(path), blame: blame === 'true' }
}

export const route = createAtom(readAddress())
let settling: number | undefined

addEventListener('hashchange', () => {
  clearTimeout(settling)
  route.set(readAddress())
})

/** Moves within a session. The address follows once the movement stops, as browsers limit how often it changes. */
export function go(change: Route): void {
  route.set({ ...route.get(), ...change })
  clearTimeout(settling)
  settling = window.setTimeout(() => history.replaceState(null, '', linkTo(route.get())), SETTLE_MS)
}
