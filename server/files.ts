import { type Context, Hono } from 'hono'
import { type BlamedLine, blame, type Checkpoint, diff, listFolder, patch, streamFile } from '../index.js'
import { resolveMoment } from './names.js'
import { flagIn, numberIn, pageOf, takes, textIn, unquote } from './request.js'
import { bodyFrom, json } from './responses.js'
import type { Settings } from './settings.js'

/** Lines in a row, from `line` on, that one checkpoint wrote. */
export type BlamedRange = Checkpoint & { readonly line: number; readonly lines: string[] }

function rangesOf(blamed: readonly BlamedLine[]): BlamedRange[] {
  const ranges: BlamedRange[] = []
  for (const { text, ...writer } of blamed) {
    const last = ranges.at(-1)
    if (last?.seq === writer.seq && last.sessionId === writer.sessionId) last.lines.push(text)
    else ranges.push({ ...writer, lines: [text] })
  }
  return ranges
}

/** Whatever a file holds, and whatever its name ends in, a browser takes it for text. */
const plainText = async (pieces: AsyncIterable<Uint8Array>) =>
  new Response(await bodyFrom(pieces), { headers: { 'content-type': 'text/plain; charset=utf-8' } })

/** The routes that read files, at moments named as on the command line. */
export function fileRoutes({ store }: Settings) {
  const refIn = async (c: Context, name: string) => (await resolveMoment(store, textIn(c, name))).ref
  const pathIn = (c: Context) => unquote(textIn(c, 'path'))
  async function comparisonIn(c: Context) {
    const [from, to] = [await resolveMoment(store, textIn(c, 'from')), await resolveMoment(store, textIn(c, 'to'))]
    const scope = { paths: c.req.queries('path')?.map(unquote), hideIgnored: !flagIn(c, 'all') }
    return { refs: [from.ref, to.ref] as const, options: { ...scope, baseCapture: from.capture, capture: to.capture } }
  }

  async function* patchOf(c: Context) {
    const { refs, options } = await comparisonIn(c)
    for await (const { bytes } of patch(store, ...refs, { ...options, binary: flagIn(c, 'binary') })) yield bytes
  }

  return new Hono()
    .get('/tree', takes('at', 'path', 'limit', 'after'), async (c) => {
      const ref = await refIn(c, 'at')
      const [entries, next] = pageOf(c, await listFolder(store, ref, unquote(c.req.query('path') ?? '')))
      return json({ ref, entries, next })
    })
    .get('/file', takes('at', 'path'), async (c) => plainText(streamFile(store, await refIn(c, 'at'), pathIn(c))))
    .get('/diff', takes('from', 'to', 'path...', 'all', 'limit', 'after'), async (c) => {
      const { refs, options } = await comparisonIn(c)
      const all = await diff(store, ...refs, options)
      const [changes, next] = pageOf(c, all)
      return json({ changes, total: all.length, next })
    })
    .get('/patch', takes('from', 'to', 'path...', 'all', 'binary'), (c) => plainText(patchOf(c)))
    .get('/sessions/:id/blame', takes('path', 'to'), async (c) =>
      json({ ranges: rangesOf(await blame(store, c.req.param('id'), pathIn(c), { to: numberIn(c, 'to') })) }),
    )
}
