import { ApiError, request, textReaderOf } from './api.js'

/** Three of the server's heartbeats. */
const SILENCE_MS = 45_000
const PAUSE_MS = 1000

export type Connection = { status: 'connecting' | 'open' | 'reconnecting' } | { status: 'failed'; error: ApiError }
type Frame = { type: string | undefined; data: unknown }

interface Follower {
  /** Asked at each connection, so that it can carry on from what it has. */
  url(): string | Promise<string>
  onFrames(frames: Frame[]): void
  onConnection(connection: Connection): void
}

function parseFrames(text: string): Frame[] {
  const frames: Frame[] = []
  let type: string | undefined
  for (const line of text.split('\n')) {
    if (line.startsWith('data: ')) frames.push({ type, data: JSON.parse(line.slice(6)) })
    type = line.startsWith('event: ') ? line.slice(7) : undefined
  }
  return frames
}

async function readOnce(follower: Follower, signal: AbortSignal, onSound: () => void) {
  const reader = textReaderOf(await request(await follower.url(), { signal }))
  follower.onConnection({ status: 'open' })
  for (let rest = '', piece; !(piece = await reader.read()).done; ) {
    onSound()
    rest += piece.value
    const end = piece.value.includes('\n') ? rest.lastIndexOf('\n\n') : -1
    if (end < 0) continue
    const frames = parseFrames(rest.slice(0, end))
    rest = rest.slice(end + 2)
    const failure = frames.at(-1)?.type === 'error' ? (frames.pop()?.data as ApiError) : undefined
    if (frames.length > 0) follower.onFrames(frames)
    if (failure) throw new ApiError(failure.kind, failure.message)
  }
}

const isLasting = (error: unknown): error is ApiError =>
  error instanceof ApiError && !/^(unreachable|server_closed|store_)/.test(error.kind)

/** Follows an event stream through outages, until what it returns is called. EventSource cannot send a token. */
export function follow(follower: Follower): () => void {
  let attempt = new AbortController()
  let timer: number | undefined

  function hangUp() {
    attempt.abort()
    clearTimeout(timer)
  }

  function connectIn(ms: number) {
    clearTimeout(timer)
    timer = window.setTimeout(connect, ms)
  }

  function connect() {
    hangUp()
    // A browser allows six connections to a server, for all its tabs together.
    if (document.hidden) return
    const { signal } = (attempt = new AbortController())
    connectIn(SILENCE_MS)
    const ended = (error?: unknown) => {
      if (signal.aborted) return
      hangUp()
      if (isLasting(error)) return follower.onConnection({ status: 'failed', error })
      follower.onConnection({ status: 'reconnecting' })
      connectIn(PAUSE_MS)
    }
    readOnce(follower, signal, () => connectIn(SILENCE_MS)).then(ended, ended)
  }

  document.addEventListener('visibilitychange', connect)
  connect()
  return () => {
    document.removeEventListener('visibilitychange', connect)
    hangUp()
  }
}
