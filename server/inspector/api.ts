import { noteRefusal, token } from './token.js'

export class ApiError extends Error {
  constructor(
    readonly kind: string,
    message: string,
  ) {
    super(message)
  }
}

type Query = Record<string, string | number | boolean | undefined>

export function urlOf(path: string, query: Query = {}): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined)
  // From this script, since the page's own address may lack its last slash.
  return new URL(`api/${path}?${new URLSearchParams(given as string[][])}`, import.meta.url).href
}

export async function request(url: string, init: RequestInit = {}): Promise<Response> {
  const used = token.get()
  const unreachable = new ApiError('unreachable', 'The server cannot be reached. Check that it is running.')
  const response = await fetch(url, { ...init, headers: { authorization: `Bearer ${used}` } }).catch(() => {
    throw unreachable
  })
  if (response.ok) return response
  if (response.status === 401) noteRefusal(used)
  // Without an error of Belay's, the answer came from a proxy.
  const { error } = (await response.json().catch(() => ({}))) as { error?: ApiError }
  throw error?.kind ? new ApiError(error.kind, error.message) : unreachable
}

export const getJson = async <T>(url: string, signal?: AbortSignal) =>
  (await (await request(url, { signal })).json()) as T

export const post = (path: string, body: object) => request(urlOf(path), { method: 'POST', body: JSON.stringify(body) })

/** The start of a text that may be of any size. */
export async function getText(url: string, maxLength: number, signal: AbortSignal) {
  const reader = textReaderOf(await request(url, { signal }))
  let text = ''
  for (let piece; text.length <= maxLength && !(piece = await reader.read()).done; ) text += piece.value
  await reader.cancel()
  return { text: text.slice(0, maxLength), isCut: text.length > maxLength }
}

export const textReaderOf = ({ body }: Response) =>
  (body as ReadableStream<BufferSource>).pipeThrough(new TextDecoderStream()).getReader()
