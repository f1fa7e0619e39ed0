import { SnapshotError, UsageError } from '../errors.js'
import { checkOptions, is, type Rules } from '../options.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import {
  Destination,
  entryAt,
  type Files,
  findKept,
  type GitWork,
  gitWorkBetween,
  headOf,
  type NewCommit,
  provenanceOf,
  Staging,
  tipOf,
} from '../workspace/index.js'
import { readWork, type Stage, type Work } from './stages.js'
import { planCommits } from './uncommitted.js'

export interface BranchOptions {
  /** By default, `belay/ID`. */
  readonly name?: string | undefined
  /** The seq up to which to bring the work. By default, the last. */
  readonly to?: number | undefined
  /** One commit for each step, and not for each turn. */
  readonly steps?: boolean | undefined
  /** A folder of the repository. By default, the one that the seed came from. */
  readonly repo?: string | undefined
  /** Brings this branch of the session's copy as it is, in place of its HEAD and files. */
  readonly only?: string | undefined
}

export interface BranchCommit {
  readonly commit: string
  readonly subject: string
  /** The session made it, or Belay made it of the session's `changes`, or of the edits that were in the `seed`. */
  readonly from: 'session' | 'changes' | 'seed'
}

export interface Branched {
  readonly repo: string
  /** Undefined if there was nothing to bring, so that no branch was made. */
  readonly branch: string | undefined
  /** Oldest first. */
  readonly commits: readonly BranchCommit[]
  /** The branches that the session made or moved, and whose last commits were not brought. */
  readonly otherBranches: readonly string[]
  /** A session that this one was forked from, and that is gone. What it left uncommitted counts as the seed's. */
  readonly missingParent: string | undefined
}

const OPTIONS: Rules<BranchOptions> = {
  name: is.filledString,
  to: is.whole(1),
  steps: is.boolean,
  repo: is.filledString,
  only: is.filledString,
}

const SEED_TITLE = 'Edits that were uncommitted when the session began'
const MAX_SUBJECT = 72

/** Where the work goes, and between which commits the session's own lie. */
interface Route {
  readonly destination: Destination
  /** The way from the repository's top down to the session's files. */
  readonly prefix: string
  /** The commit that the session began on, and the one that it ended on. Undefined before a repository's first. */
  readonly start: string | undefined
  readonly head: string | undefined
  /** Other commits that it may have begun on. */
  readonly otherStarts: readonly string[]
  /** The index of the stage that last moved HEAD, or -1. */
  readonly movedIn: number
}

const lastRefOf = ({ seed, stages }: Work) => stages.at(-1)?.checkpoint.ref ?? seed.ref

async function routeOf(store: Store, id: string, work: Work, repo: string | undefined): Promise<Route> {
  const { seed, stages } = work
  const { folder, prefix } = await provenanceOf(store, seed)
  const [first, last] = [await headOf(store, seed.ref), await headOf(store, lastRefOf(work))]
  const dir = repo ?? (first || prefix !== undefined ? folder : undefined)
  if (dir === undefined) {
    const why = folder ? 'did not come from a git repository' : 'came from a folder that is gone, or from another store'
    throw new SnapshotError('folder_not_found', `The files of session ${id} ${why}. Name a repository with --repo.`)
  }
  if (first ? !last : last?.commit) {
    const what = first ? 'removed its repository' : 'made its commits in a repository of its own'
    throw new UsageError('invalid_argument', `Session ${id} ${what}. Use "belay apply" or "belay checkout" instead.`)
  }
  const destination = await Destination.open(dir)
  if (!first) {
    // The seed has no `.git`, as with a subfolder, so ask the repository what its HEAD was then.
    const at = Math.min(seed.at, (await findKept(store, seed.ref))?.at ?? seed.at)
    const [start, ...otherStarts] = await destination.headsAt(at)
    return { destination, prefix: prefix ?? destination.prefix, start, otherStarts, head: start, movedIn: -1 }
  }
  let movedIn = stages.length - 1
  while (movedIn >= 0 && (await headOf(store, (stages[movedIn - 1]?.checkpoint ?? seed).ref))?.commit === last?.commit)
    movedIn--
  return { destination, prefix: '', start: first.commit, otherStarts: [], head: last?.commit, movedIn }
}

type Planned = NewCommit & Omit<BranchCommit, 'commit'>

function commitOf({ checkpoint, title }: Stage, tree: string, from: Planned['from']): Planned {
  const text = title.replaceAll('\0', '').trim()
  const line = Array.from(text.replace(/[\r\n].*/s, ''))
  const subject = line.length > MAX_SUBJECT ? `${line.slice(0, MAX_SUBJECT - 1).join('')}…` : line.join('')
  const parts = [
    subject,
    ...(subject === text ? [] : [text]),
    `Belay-Moment: ${checkpoint.sessionId}@${checkpoint.seq}`,
  ]
  return { tree, subject, from, at: checkpoint.at, message: `${parts.join('\n\n')}\n` }
}

/** Stages what the session left uncommitted. Changes that cancel out give no commits. */
async function stageChanges(store: Store, work: Work, route: Route, staging: Staging): Promise<Planned[]> {
  const { prefix, start, head, movedIn } = route
  const submodules = await staging.submodulesOf(head)
  const isInSubmodule = (path: string) =>
    submodules.some((each) => `${prefix && `${prefix}/`}${path}/`.startsWith(`${each}/`))
  const isSparse = !!(await entryAt(store, lastRefOf(work), '.git/info/sparse-checkout'))
  const committed = await staging.pathsBetween(start, head)
  async function editedAmong(files: Files) {
    return staging.pathsBetween(await staging.reset(start), await staging.add(files, prefix))
  }
  const { before, commits } = await planCommits(store, work, {
    movedIn,
    committed,
    isSparse,
    isInSubmodule,
    editedAmong,
  })

  const base = await staging.reset(head)
  const seeded = await staging.add(before, prefix)
  const planned = seeded === base ? [] : [commitOf({ checkpoint: work.seed, title: SEED_TITLE }, seeded, 'seed')]
  let tree = seeded
  for (const stage of commits) {
    const next = stage.files.size > 0 ? await staging.add(stage.files, prefix) : tree
    if (next !== tree) planned.push(commitOf(stage, next, 'changes'))
    tree = next
  }
  return tree === seeded || tree === base ? [] : planned
}

/** Of several commits that the session may have begun on, prefers one that agrees with the seed. */
async function stageOnBestStart(store: Store, work: Work, route: Route, staging: Staging) {
  const planned = await stageChanges(store, work, route, staging)
  for (const start of planned[0]?.from === 'seed' ? route.otherStarts : []) {
    const other = await stageChanges(store, work, { ...route, start, head: start }, staging)
    if (other[0]?.from === 'changes') return { parent: start, planned: other }
  }
  return { parent: route.head, planned }
}

async function onlyBranch(store: Store, id: string, work: Work, name: string): Promise<string> {
  const tip = await tipOf(store, lastRefOf(work), name)
  if (tip) return tip
  throw new UsageError('invalid_argument', `The copy of session ${id} has no branch ${JSON.stringify(name)}.`)
}

function leftBehind({ branches }: GitWork, brought: readonly (string | undefined)[]): string[] {
  return branches.filter(({ commit }) => !brought.includes(commit)).map(({ name }) => name)
}

async function makeBranch(store: Store, id: string, options: BranchOptions): Promise<Branched> {
  const { name = `belay/${id}`, to, steps = false, repo, only } = options
  const work = await readWork(store, id, to, steps)
  const route = await routeOf(store, id, work, repo)
  const { destination, start } = route
  const head = only === undefined ? route.head : await onlyBranch(store, id, work, only)
  await destination.checkNewBranch(name)

  const commits = await Staging.use(store, destination, async (staging): Promise<BranchCommit[]> => {
    const known = start && (await staging.has(start)) ? start : undefined
    if (start !== known || (head && !(await staging.has(head)))) await staging.takeObjects(lastRefOf(work))
    if (start && !known && (!(await staging.has(start)) || (await staging.isUnrelated(start)))) {
      const why = `does not have the history that session ${id} began with. Name its repository with --repo.`
      throw new UsageError('invalid_argument', `${JSON.stringify(destination.dir)} ${why}`)
    }
    const own = head && head !== start ? await staging.log(start, head) : []
    const { parent, planned } = only
      ? { parent: head, planned: [] }
      : await stageOnBestStart(store, work, route, staging)
    const made = await staging.commit(parent, planned)
    const tip = made.at(-1) ?? (own.length > 0 ? head : undefined)
    if (!tip) return []
    await staging.deliver(tip, known)
    await destination.createBranch(name, tip)
    return [
      ...own.map((each) => ({ ...each, from: 'session' as const })),
      ...planned.map(({ subject, from }, index) => ({ commit: made[index] as string, subject, from })),
    ]
  })
  const gitWork = await gitWorkBetween(store, work.seed.ref, lastRefOf(work))
  return {
    repo: destination.dir,
    branch: commits.length > 0 ? name : undefined,
    commits,
    otherBranches: leftBehind(gitWork, [start, head, ...commits.map(({ commit }) => commit)]),
    missingParent: work.missingParent,
  }
}

/**
 * Makes a new branch of a session's work in the user's repository: its own commits as they are, and then one commit
 * for each turn that left changes uncommitted. The repository's files, index and HEAD stay as they are.
 */
export async function branchSession(store: Store, id: string, options: BranchOptions = {}): Promise<Branched> {
  checkStore(store)
  const checked = checkOptions('branchSession', options, OPTIONS)
  return store.retryEach(() => makeBranch(store, id, checked))
}
