import type { Schema, Tool } from 'ai'
import type { ExecResult } from '../../../index.js'
import { checkOptions, is } from '../../../options.js'
import { type CurrentStep, currentStep, type StepSettingsFor, withSettings } from '../../steps.js'
import { type ListInput, list, type SearchInput, search } from './browse.js'
import { type EditInput, edit, type ReadInput, read, type WriteInput, write } from './files.js'
import { checkPath, mistake } from './paths.js'
import { schemaOf } from './schema.js'

type ShellInput = { command: string }

export interface WorkspaceToolOptions {
  /** Whether a command needs approval. Default true. */
  readonly needsApproval?: Tool<ShellInput, ExecResult>['needsApproval']
  /** Milliseconds that a command may take. Default 600,000. */
  readonly timeout?: number
  /** Characters that a tool returns, and a command for each of its streams. Default 50,000. */
  readonly maxOutput?: number
}

const PATH = ['string', 'Relative to the root of the workspace.'] as const
const FOLDER = ['string', 'Where to look, relative to the root of the workspace. By default, everywhere.'] as const
const GLOB = ['string', 'Only paths that match this glob, such as *.{ts,js}, src/**/index.js or !*.md.'] as const

const READ_ONLY = { files: false, once: false } as const

/** Node's messages name absolute paths, which mean nothing to the model, and are others after a resume or in a fork. */
function relativeTo(root: string, error: unknown): unknown {
  const { syscall, message } = error as NodeJS.ErrnoException
  return syscall ? mistake(message.replaceAll(`${root}/`, '').replaceAll(root, '.')) : error
}

/** Tools to read, write, edit, list and search the session's files, and to run commands among them. */
export function workspaceTools(options: WorkspaceToolOptions = {}) {
  checkOptions('workspaceTools', options, {
    needsApproval: is.either(is.boolean, is.function),
    timeout: is.atLeast(1),
    maxOutput: is.atLeast(1),
  })
  const { needsApproval = true, timeout = 600_000, maxOutput = 50_000 } = options

  function define<Input, Result>(
    description: string,
    inputSchema: Schema<Input>,
    settings: StepSettingsFor<Input>,
    run: (input: Input, step: CurrentStep, maxOutput: number) => Promise<Result>,
  ) {
    async function execute(input: Input) {
      const step = currentStep()
      // Without a workspace this throws, before a command could run in the process's own folder.
      const { root } = step
      return run(input, step, maxOutput).catch((error: unknown) => Promise.reject(relativeTo(root, error) as Error))
    }
    return withSettings({ description, inputSchema, execute }, settings) as unknown as Tool<Input, Result>
  }

  const shell = define(
    'Runs a command with sh in the root of the workspace. It gets no input, and what it leaves running is stopped.',
    schemaOf<ShellInput>({ command: ['string', 'The command line.'] }, ['command']),
    { timeout },
    ({ command }, { exec }) => exec('sh', ['-c', command], { maxOutput }),
  )

  return {
    read: define(
      'Reads a text file. Each line comes after its number and a tab.',
      schemaOf<ReadInput>(
        { path: PATH, offset: ['integer', 'The first line to read, from 1.'], limit: ['integer', 'How many lines.'] },
        ['path'],
      ),
      READ_ONLY,
      read,
    ),
    write: define(
      'Makes or replaces a file, and any folders above it.',
      schemaOf<WriteInput>({ path: PATH, content: ['string', 'The whole text.'] }, ['path', 'content']),
      ({ path }) => ({ files: [checkPath(path)], once: false, input: { path } }),
      write,
    ),
    // This keeps the default `once`: a user's own folder is not rolled back, so a retry could make the edit twice.
    edit: define(
      'Replaces a piece of text in a file. It must occur once, unless all is set.',
      schemaOf<EditInput>(
        {
          path: PATH,
          oldText: ['string', 'The exact text to replace, without line numbers.'],
          newText: ['string', 'What to put in its place.'],
          all: ['boolean', 'Whether to replace every occurrence.'],
        },
        ['path', 'oldText', 'newText'],
      ),
      ({ path }) => ({ files: [checkPath(path)], input: { path } }),
      edit,
    ),
    list: define(
      'Lists files and folders at any depth, without .git, node_modules and what .gitignore names.',
      schemaOf<ListInput>({ path: FOLDER, glob: GLOB }, []),
      READ_ONLY,
      list,
    ),
    search: define(
      'Finds the lines that match a pattern, in the text files that list shows.',
      schemaOf<SearchInput>(
        {
          pattern: ['string', 'A JavaScript regular expression.'],
          path: FOLDER,
          glob: GLOB,
          ignoreCase: ['boolean', 'Whether to ignore case.'],
        },
        ['pattern'],
      ),
      READ_ONLY,
      search,
    ),
    shell: { ...shell, needsApproval } as typeof shell,
  }
}
