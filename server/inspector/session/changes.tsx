import type { Change } from 'belay'
import { useMemo, useState } from 'preact/hooks'
import { count, safe, safeLines } from '../../text.js'
import { getJson, getText, urlOf } from '../api.js'
import { useLoad } from '../hooks.js'
import { More, Section } from '../parts/controls.js'
import { Await } from '../parts/notices.js'
import { quotePath } from '../route.js'

const OPEN_FILES = 5
const FILES_AT_ONCE = 50
const LINES_AT_ONCE = 300
const MAX_PATCH = 2_000_000
/** A step that the scrubber only passes over asks the server for nothing. */
const DWELL_MS = 60

type Refs = { before: string; after: string }
type Line = { kind: 'hunk' | 'added' | 'removed' | 'same'; text: string; old?: number; now?: number }

/** Says in a letter what happened to a file. */
export const ChangeMark = ({ change }: Pick<Change, 'change'>) => (
  <span class={`change ${change}`} role="img" aria-label={change} title={change}>
    {{ added: 'A', modified: 'M', removed: 'D' }[change]}
  </span>
)

function linesOf(patch: string): Line[] {
  const lines: Line[] = []
  let [old, now, isInHunk] = [0, 0, false]
  for (const text of patch.split(/\r?\n/)) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text)
    if (hunk) [old, now, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true]
    if (text.startsWith('diff ')) isInHunk = false
    if (hunk || /^(\\|Binary |old mode|new mode)/.test(text)) lines.push({ kind: 'hunk', text })
    else if (!isInHunk || !text) continue
    else if (text[0] === '+') lines.push({ kind: 'added', text, now: now++ })
    else if (text[0] === '-') lines.push({ kind: 'removed', text, old: old++ })
    else lines.push({ kind: 'same', text, old: old++, now: now++ })
  }
  return lines
}

function Hunks({ text, isCut }: { text: string; isCut: boolean }) {
  const [shown, setShown] = useState(LINES_AT_ONCE)
  const lines = useMemo(() => linesOf(text), [text])
  return (
    <div class="hunks">
      {lines.length === 0 && <p class="aside">No lines differ.</p>}
      {lines.slice(0, shown).map(({ kind, text, old, now }, index) => (
        <div key={index} class={kind}>
          <span class="number">{old}</span>
          <span class="number">{now}</span>
          <span class="string">{safeLines(text)}</span>
        </div>
      ))}
      {lines.length > shown && (
        <More onClick={() => setShown(shown * 4)}>{count(lines.length - shown, 'more line')}</More>
      )}
      {lines.length <= shown && isCut && <p class="aside">The rest is too long to show. See it with belay diff.</p>}
    </div>
  )
}

function Patch({ before, after, path }: Refs & { path: string }) {
  const url = urlOf('patch', { from: before, to: after, path: quotePath(path), all: true })
  const loaded = useLoad(url, (signal) => getText(url, MAX_PATCH, signal))
  return <Await loaded={loaded}>{(patch) => <Hunks {...patch} />}</Await>
}

function ChangedFile({ refs, file, startsOpen }: { refs: Refs; file: Change; startsOpen: boolean }) {
  const [isOpen, setOpen] = useState(startsOpen)
  return (
    <details class="changed" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class="mono cut name">{safe(file.path)}</span>
        <ChangeMark change={file.change} />
      </summary>
      {isOpen && <Patch {...refs} path={file.path} />}
    </details>
  )
}

export const getChanges = ({ before, after }: Refs, all: boolean, signal: AbortSignal) =>
  getJson<{ changes: Change[]; total: number }>(urlOf('diff', { from: before, to: after, all }), signal)

/** The diff between two snapshots, file by file. */
export function Changes(refs: Refs) {
  const [showsAll, setShowsAll] = useState(false)
  const [shown, setShown] = useState(FILES_AT_ONCE)
  const loaded = useLoad(`${refs.before} ${refs.after} ${showsAll}`, async (signal) => {
    await new Promise((resolve) => setTimeout(resolve, DWELL_MS))
    return getChanges(refs, showsAll, signal)
  })
  const toggle = (
    <label class="dim">
      <input type="checkbox" checked={showsAll} onChange={() => setShowsAll(!showsAll)} /> Show ignored files
    </label>
  )
  return (
    <Section title="Changes" aside={toggle}>
      <Await loaded={loaded}>
        {({ changes, total }) => (
          <>
            {total === 0 && (
              <p class="dim">{showsAll ? 'No file changed.' : 'Only ignored files or empty folders changed.'}</p>
            )}
            {changes.slice(0, shown).map((file, index) => (
              <ChangedFile key={file.path} refs={refs} file={file} startsOpen={index < OPEN_FILES} />
            ))}
            {changes.length > shown && (
              <More onClick={() => setShown(shown * 4)}>{count(total - shown, 'more file')}</More>
            )}
            {changes.length <= shown && total > changes.length && (
              <p class="dim">See the other {count(total - changes.length, 'file')} with belay diff.</p>
            )}
          </>
        )}
      </Await>
    </Section>
  )
}
