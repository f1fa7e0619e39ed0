import type { Change } from 'belay'
import { useState } from 'preact/hooks'
import { safe } from '../../text.js'
import { useLoad } from '../hooks.js'
import { Icon } from '../parts/icon.js'
import { Await, Empty } from '../parts/notices.js'
import { type Option, Picker } from '../parts/virtual.js'
import { go, route } from '../route.js'
import { ChangeMark, getChanges } from './changes.js'
import { FileView } from './file.js'
import type { Moment } from './moment.js'
import { foldersAbove, rowsOf, type TreeRow } from './tree.js'

interface TreeProps {
  rows: TreeRow[]
  /** What the step or note at this event did. */
  changes: Change[]
  open: ReadonlySet<string>
  toggle: (path: string) => void
}

function Tree({ rows, changes, open, toggle }: TreeProps) {
  const [folder, setFolder] = useState<string>()
  const index = rows.findIndex(({ path }) => path === (folder ?? route.get().path))
  const marks = new Map(changes.map(({ path, change }) => [path, change]))
  const changedFolders = new Set(changes.flatMap(({ path }) => foldersAbove(path)))

  function choose(index: number, how: 'click' | 'key') {
    const { type, path } = rows[index] as TreeRow
    setFolder(type === 'folder' ? path : undefined)
    if (type !== 'folder') go({ path })
    else if (how === 'click') toggle(path)
  }
  // On a file, the left and right keys stay with the scrubber.
  function onKey(event: KeyboardEvent) {
    if (!folder || !['Enter', ' ', 'ArrowLeft', 'ArrowRight'].includes(event.key)) return
    event.preventDefault()
    if (event.key !== (open.has(folder) ? 'ArrowRight' : 'ArrowLeft')) toggle(folder)
  }
  function option(index: number): Option {
    const { name, type, path, depth } = rows[index] as TreeRow
    const isOpen = type === 'folder' ? open.has(path) : undefined
    const change = marks.get(path)
    const content = (
      <>
        <Icon name={type !== 'folder' ? type : isOpen ? 'down' : 'right'} tone="plain" />
        <span class="name cut">{safe(name)}</span>
        {change && <ChangeMark change={change} />}
        {changedFolders.has(path) && <i class="lamp waiting" role="img" aria-label="has changes" />}
      </>
    )
    return { content, attributes: { 'aria-level': depth + 1, 'aria-expanded': isOpen, style: { '--depth': depth } } }
  }
  if (rows.length === 0) return <p class="aside">The workspace is empty.</p>
  return (
    <Picker
      label="Files"
      role="tree"
      count={rows.length}
      chosen={index < 0 ? -0.5 : index}
      {...{ option, choose, onKey }}
    />
  )
}

function Workspace({ moment, snapshot }: { moment: Moment; snapshot: string }) {
  const { path } = route.get()
  const [open, setOpen] = useState(new Set(foldersAbove(path ?? '')))
  const toggle = (path: string) =>
    setOpen(new Set(open.has(path) ? [...open].filter((other) => other !== path) : [...open, path]))
  const { row } = moment
  const made = row?.kind === 'step' ? row.step.refs : row?.kind === 'note' ? row.refs : undefined
  const refs = made?.after === snapshot ? made : undefined
  const tree = useLoad(JSON.stringify([snapshot, refs, ...open]), async (signal) => {
    const [rows, diff] = await Promise.all([rowsOf(snapshot, open, signal), refs && getChanges(refs, true, signal)])
    return { rows, changes: diff?.changes ?? [] }
  })
  return (
    <div class="files">
      <div class="tree" aria-busy={tree.isStale}>
        <Await loaded={tree}>{(loaded) => <Tree {...loaded} open={open} toggle={toggle} />}</Await>
      </div>
      {path ? (
        <FileView key={path} moment={moment} snapshot={snapshot} path={path} />
      ) : (
        <Empty icon="file" title="Choose a file">
          <p>Then move the scrubber to watch it change.</p>
        </Empty>
      )}
    </div>
  )
}

export const Files = (moment: Moment) =>
  moment.state.ref ? (
    <Workspace moment={moment} snapshot={moment.state.ref} />
  ) : (
    <Empty icon="file" title="This session has no files">
      <p>Its rig has no workspace, so only its steps and memory are recorded.</p>
    </Empty>
  )
