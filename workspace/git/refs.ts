import { UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { entryAt, readFile } from '../browse.js'
import { diff } from '../diff.js'
import { nameFromBytes } from '../format/names.js'
import { EMPTY_REF, type SnapshotRef } from '../format/pages.js'
import { GIT } from './repository.js'

// Reads the refs of the repository in a snapshot. git is not asked, because it would obey that repository's config.

const HEADS = 'refs/heads/'
const HASH = /^([0-9a-f]{40}|[0-9a-f]{64})$/
/** What HEAD names in a repository that keeps its refs in a reftable. */
const REFTABLE = '.invalid'

async function readGitFile(store: Store, ref: SnapshotRef, name: string): Promise<string> {
  const path = `${GIT}/${name}`
  const isFile = !/\.\.|\0/.test(name) && (await entryAt(store, ref, path))?.type === 'file'
  return isFile ? nameFromBytes(await readFile(store, ref, path)).trimEnd() : ''
}

async function packedBranches(store: Store, ref: SnapshotRef): Promise<Map<string, string>> {
  const lines = (await readGitFile(store, ref, 'packed-refs')).matchAll(/^(\w+) refs\/heads\/(.+)/gm)
  return new Map(Array.from(lines, ([, commit = '', name = '']) => [name, commit]))
}

export async function tipOf(store: Store, ref: SnapshotRef, branch: string): Promise<string | undefined> {
  const tip = (await readGitFile(store, ref, HEADS + branch)) || (await packedBranches(store, ref)).get(branch)
  return tip && HASH.test(tip) ? tip : undefined
}

async function readHead(store: Store, ref: SnapshotRef) {
  const text = await readGitFile(store, ref, 'HEAD')
  const branch = /^ref: refs\/heads\/(.+)/.exec(text)?.[1]
  if (branch) return { branch, commit: await tipOf(store, ref, branch) }
  return HASH.test(text) ? { branch, commit: text } : undefined
}

/** Undefined if the snapshot holds no repository. Before the first commit, `commit` is undefined. */
export async function headOf(store: Store, ref: SnapshotRef): Promise<{ commit: string | undefined } | undefined> {
  const head = await readHead(store, ref)
  if (head?.branch !== REFTABLE) return head
  throw new UsageError('unsupported_system', 'Belay cannot read the refs in a reftable. Use "belay apply" instead.')
}

/** What git did in a copy of a repository. */
export interface GitWork {
  /** The commits that HEAD's reflog tells of, oldest first. */
  readonly commits: readonly { readonly commit: string; readonly subject: string }[]
  /** The branches that are new or have moved. */
  readonly branches: readonly { readonly name: string; readonly commit: string; readonly isCurrent: boolean }[]
}

/** A line of a reflog is the commit before, the commit after, who moved the ref and when, a tab, and why. */
const COMMITTED = /^(\w+) (\w+) [^\t]*\t(?:commit|cherry-pick|revert)( \(\w+\))?: (.*)/

async function newCommits(store: Store, before: SnapshotRef, after: SnapshotRef): Promise<GitWork['commits']> {
  const logOf = async (ref: SnapshotRef) => (await readGitFile(store, ref, 'logs/HEAD')).split('\n')
  const known = new Set(await logOf(before))
  const subjects = new Map<string, string>()
  for (const line of await logOf(after)) {
    const [, previous = '', commit, kind, subject = ''] = (!known.has(line) && COMMITTED.exec(line)) || []
    if (kind === ' (amend)') subjects.delete(previous)
    if (commit) subjects.set(commit, subject)
  }
  return Array.from(subjects, ([commit, subject]) => ({ commit, subject }))
}

async function branchesOf(store: Store, ref: SnapshotRef): Promise<Map<string, string>> {
  const folder = `${GIT}/${HEADS}`
  const branches = await packedBranches(store, ref)
  for (const { path } of await diff(store, EMPTY_REF, ref, { paths: [folder] })) {
    const name = path.slice(folder.length)
    if (!name.endsWith('.lock')) branches.set(name, await readGitFile(store, ref, HEADS + name))
  }
  return branches
}

/** The commits and branches that the repository in a snapshot has gained. If `.git` is unchanged, it is not read. */
export async function gitWorkBetween(store: Store, before: SnapshotRef, after: SnapshotRef): Promise<GitWork> {
  const [was, is] = [await entryAt(store, before, GIT), await entryAt(store, after, GIT)]
  if (!was || !is || was.id === is.id) return { commits: [], branches: [] }
  const [known, head] = [await branchesOf(store, before), await readHead(store, after)]
  const branches = [...(await branchesOf(store, after))]
    .filter(([name, commit]) => HASH.test(commit) && commit !== known.get(name))
    .map(([name, commit]) => ({ name, commit, isCurrent: name === head?.branch }))
  return { commits: await newCommits(store, before, after), branches }
}
