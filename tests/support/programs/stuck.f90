! Rank 0 waits for a message that never comes, and the others wait in a barrier.
module solver
contains
  subroutine exchange(rank)
    include 'mpif.h'
    integer :: rank, number, error
    if (rank == 0) call MPI_Recv(number, 1, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end subroutine
end module

program stuck
  use solver
  include 'mpif.h'
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call exchange(rank)
end program
